# What we have put on this host that may have outlived its use. facts/stored_files.py parses it.
# Uses: store
# Takes: archive
exec 2>/dev/null

item() { section "$1 $2" && du -sb -- "$2" | cut -f1; }

is_ours() {
    record=$(verified_record "$1")
    [ -f "$1" ] && [ ! -L "$1" ] && [ -w "${1%/*}" ] && [ -e "$record" ] && [ ! -e "$record.found" ]
}

for file in "$models_dir"/*/*.gguf; do
    is_ours "$file" && item model "$file" && known_sha "$file"
done
# Earlier folders too. A link or a mount may make two of them the same.
model_folders | while IFS= read -r folder; do
    [ "$folder" = "$models_dir" ] || [ ! "$folder" -ef "$models_dir" ] || continue
    for file in "$folder"/*/*.gguf; do
        twin=$(readlink -m -- "$models_dir${file#"$folder"}")
        [ "$folder" != "$models_dir" ] && [ ! "${twin%/*}" -ef "${file%/*}" ] &&
            is_ours "$file" && item moved "$file" && known_sha "$file"
    done
    for file in "$folder"/*/*.gguf.part "$folder"/*/*.gguf.pieces "$folder"/*/*.gguf.part-copy; do
        [ -e "$file" ] && [ -w "${file%/*}" ] && item partial "$file"
    done
    own=$(use_list)
    for file in "$folder"/.used-by-*; do
        [ -f "$file" ] && [ "${file##*/}" != "${own##*/}" ] && [ "${file##*.}" != new ] && section "used-by $file" && cat "$file"
    done
done
# Whether a host that cannot write such a list may be reading the folder.
section may-be-shared
findmnt -n -o FSTYPE,FSROOT,TARGET --target "$models_dir" |
    grep -E '^(nfs|cifs|smb|9p|virtiofs|ceph|fuse)|^[^ ]+ +/[^ @].* /.' # "@" is a subvolume
cat /etc/exports /etc/exports.d/* | while read -r export _; do
    case $models_dir/ in "${export:-none}"/*) echo exported ;; esac
done
# A link in the archive is no second copy, and dies with the file that it leads to.
section linked
for file in ${archive:+"$archive"/*/*.gguf}; do
    real=$(readlink -e -- "$file")
    model_folders | while IFS= read -r folder; do
        twin=$folder/${file#"$archive"/}
        # A hard link is a copy of its own, as far as deleting goes.
        [ ! "${file%/*}" -ef "${twin%/*}" ] && [ "$real" != "$(readlink -e -- "$twin")" ] ||
            printf '%s\n' "$twin"
    done
done
for folder in "$BUILDS"/*; do
    [ -f "$folder/manifest" ] && item build "$folder" && cat "$folder/build.json"
done
for folder in "$TOOLS"/cuda-*; do
    [ -d "$folder" ] && item toolkit "$folder"
done
for folder in "$EXPORTS"/*; do
    [ -d "$folder" ] && item export "$folder" && cat "$folder/build.json"
done
for file in "$COPIES"/*; do
    [ -f "$file" ] && item copy "$file"
done
for folder in "$GENERATIONS"/*/*; do
    [ -d "$folder" ] || continue
    section "generation $folder"
    echo "$(grep -x '[0-9]*' "$folder/used" || stat -c %.9Y "$folder")" \
        "$([ -e "$folder/untried" ] && echo untried)"
    cat "$folder/launch"
    section "launch-record $folder"; cat "$folder/launch.json"
    section "unit $folder"; cat "$folder/unit"
    section "compose $folder"; cat "$folder/compose.yaml"
    section "socket $folder"; cat "$folder/socket"
    section "proxy $folder"; cat "$folder/proxy"
    section "proof $folder"; cat "$folder/proof.json"
done

# Whatever runs, and whatever the user's own units and drop-ins name.
section in-use
cat /proc/[0-9]*/maps | grep -aE "\.gguf|$BUILDS|$TOOLS" | cut -d/ -f2- | sort -u | sed 's|^|/|'
cat /proc/[0-9]*/cmdline | tr '\0' '\n' | grep -a '\.gguf$'
grep -rhaE "\.gguf|$BUILDS" "$UNITS" "$WORKER/generations"
exit 0
