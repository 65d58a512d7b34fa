# Checks the files that have arrived, runs them, and makes them the build $folder.
# $files has lines of a hash and a name, and $links lines of a name and its target.
# Uses: builds
# Takes: folder record files links
set -e
exec 8>"$RUN/build.lock"
flock 8
draft=$BUILDS/.new
rm -rf "$draft"
mkdir "$draft"
echo "$files" | while read -r sha256 name; do
    if [ "$(digest <"$INCOMING/$sha256")" != "$sha256" ]; then
        rm "$INCOMING/$sha256"
        section damaged && echo "$name" && exit 1
    fi
    ln "$INCOMING/$sha256" "$draft/$name"
    chmod 555 "$draft/$name"
done
echo "$links" | while read -r name target; do
    [ -z "$name" ] || ln -s -- "$target" "$draft/$name"
done
section trial
try_build "$draft"
section tried
echo "$record" | put "$draft/build.json" 444
echo "$files" | put "$draft/received" 444
seal "$draft" "$folder"
rm -rf "$INCOMING"
