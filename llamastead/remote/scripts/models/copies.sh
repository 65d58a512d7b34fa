# Looks for copies of model files. "$@" is a path, a size and a hash for each.
# Uses: store
# Takes: sources
while [ $# != 0 ]; do
    section "copies $1"
    copies "$1" "$2" "$3"
    shift 3
done
section empty-sources
printf '%s\n' "$sources" | while IFS= read -r folder; do
    [ -n "$(ls -A -- "$folder/" 2>/dev/null)" ] || printf '%s\n' "$folder"
done
exit 0
