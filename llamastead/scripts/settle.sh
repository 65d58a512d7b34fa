# Ends the switches of several servers at once, and the undoing of those in $leaving.
# "$@" is for each: its name, a new proof or none, "yes" if it has a key, and its hold or none.
set -e
exclusively
now=$(date +%s)
while [ $# != 0 ]; do
    name=$1 state=$STATE/servers/$1 generation=$(generation_of "$1")
    undo_record "$name"
    keep_date "$generation"
    if [ -n "$2" ]; then
        printf '%s\n' "$2" | put "$state/proof.json" 644
        put "$generation/proof.json" 644 <"$state/proof.json"
    fi
    # A rollback leaves the order of the generations alone, so that it counts from the same place.
    if [ -n "$4" ]; then
        printf '%s\n' "$4" | put "$state/hold.json" 644
    elif [ -e "$state/hold.json" ] || [ -e "$generation/untried" ] ||
        [ "${previous:-$generation}" != "$generation" ]; then
        [ ! -d "$previous" ] || echo "$((now - 1))" >"$previous/used"
        echo "$now" >"$generation/used"
        rm -f "$state/hold.json"
    fi
    rm -f "$generation/untried" "$generation/failed.json" "$state/restart" "$SWITCHES/$name.undo"
    rm -f "$KEYS/$name.key.previous"
    [ -n "$3" ] || rm -f "$KEYS/$name.key"
    shift 4
done
for name in $leaving; do
    rm -f "$SWITCHES/$name.undo"
done
# After a power cut, the guard must not find what was settled.
[ ! -d "$SWITCHES" ] || sync "$SWITCHES"
