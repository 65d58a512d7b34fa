# Writes the record of what is installed, and our links: "$@" is pairs of a path and its target.
# Without a record or a target, it goes.
# Takes: record
set -e
while [ $# != 0 ]; do
    if [ -z "$2" ]; then
        rm -f -- "$1"
    elif [ "$1" = "$CURRENT" ]; then
        ln -sfn -- "$2" "$1.new" && mv -fT -- "$1.new" "$1"
    else
        mkdir -p "${1%/*}"
        ln -sT -- "$2" "$1" # never over a file
    fi
    shift 2
done
if [ -n "$record" ]; then printf %s "$record" | put "$INSTALLED" 644; else rm -f "$INSTALLED"; fi
