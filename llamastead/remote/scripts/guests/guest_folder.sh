# Lets a container's root, which is the user $owner here, write to $folder.
# Takes: folder owner how
set -e
if [ "$how" = acl ]; then
    setfacl --modify "user:$owner:rwx" -- "$folder"
else
    mkdir -p -- "$folder"
    chown -- "$owner" "$folder"
    chmod u+rwx,a+rx -- "$folder"
fi
