# Lists what another host needs of the first whole build among "$@": its files, and the libraries
# that it links to whose names match $ships. formats/exported.py parses it.
# Takes: ships
set -e
for folder in "$@"; do
    ! build_is_whole "$folder" || break
done
build_is_whole "$folder"
entry() { printf '%s %s %s %s\n' "$(digest <"$2")" "$(stat -L -c %s -- "$2")" "$1" "$2"; }

section files
for path in "$folder"/*; do
    case ${path##*/} in manifest | options | build.json | received) continue ;; esac
    [ -L "$path" ] || entry "${path##*/}" "$path"
done
run_as "$BUILD_USER" ldd "$folder/llama-server" |
    sed -nE "s/^\s*(($ships)\.so[.0-9]*) => (\/.*) \(0x.*/\1 \3/p" |
    while read -r name path; do
        [ -e "$folder/$name" ] || entry "$name" "$path"
    done
section links
find "$folder" -type l -printf '%f %l\n'

# Of the builds for others, the last four stay, and any that was used within a day.
case $folder in "$EXPORTS"/*) touch "$folder" ;; esac
ls -dt "$EXPORTS"/* 2>/dev/null | tail -n +5 | while read -r old; do
    find "$old" -maxdepth 0 -mtime +0 -exec rm -rf {} +
done
