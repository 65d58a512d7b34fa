# Deletes the unused files "$@".
# Uses: store
# Takes: needed
set -e
mkdir -p "$RUN"
exec 5>"$RUN/build.lock"
{ flock --nonblock 5 && lock_store --nonblock; } || { section busy; exit 0; }
freed=0
for path in "$@"; do
    # A file with another name frees nothing yet.
    freed=$((freed + $(find "$path" -type f -links 1 -printf '%s + ' 2>/dev/null; echo 0)))
    if [ -f "$path" ]; then
        known=$(known_sha "$path") || true
        other=$(links_of "$path" | head -n 1)
        rm -f -- "$path" "$(verified_record "$path")"
        [ -z "$known" ] || [ -z "$other" ] || record "$other" "$known"
    else
        case $path in "$BUILDS"/*) remove_images "=$path" ;; esac
        rm -rf --one-file-system -- "$path"
    fi
    ! is_stored "$path" || rmdir --ignore-fail-on-non-empty -- "${path%/*}"
done
for folder in "$GENERATIONS"/*; do
    state=$STATE/servers/${folder##*/}
    [ ! -e "$state/removal.json" ] || ! rmdir "$folder" 2>/dev/null || rm -rf "$state"
done
for copy in "$COPIES"/*; do
    [ ! -f "$copy" ] || grep -qsF "$copy" "$GENERATIONS"/*/*/launch || rm "$copy"
done
# shellcheck disable=SC2086
[ ! -w "$(use_list)" ] || write_use_list $needed
section freed
echo "$freed"
