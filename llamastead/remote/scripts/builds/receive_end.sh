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
damaged=$(echo "$files" | while read -r sha256 name; do
    [ "$(digest <"$INCOMING/$sha256")" = "$sha256" ] || { rm -f "$INCOMING/$sha256" && echo "$name"; }
done)
[ -z "$damaged" ] || { section damaged && echo "$damaged" && exit 1; }
echo "$files" | while read -r sha256 name; do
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
