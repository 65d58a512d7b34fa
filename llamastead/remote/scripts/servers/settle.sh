# Ends the switches of several servers at once, and the undoing of those that are leaving.
# "$@" is for each: its name, a new proof or none, and its hold or none.
# $leaving is for each of those: its name, the record of its removal or none, and "yes" to date it.
# Uses: leases units
# Takes: leaving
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
    # A new server under a removed one's name has a history of its own.
    if [ -z "$3" ] && [ ! -e "$state/hold.json" ] && grep -qs '"parked": false' "$state/removal.json"; then
        find "${generation%/*}" -mindepth 1 -maxdepth 1 ! -path "$generation" -exec rm -rf {} +
    fi
    # A rollback leaves the order of the generations alone, so that it counts from the same place.
    if [ -n "$3" ]; then
        printf '%s\n' "$3" | put "$state/hold.json" 600
    elif [ -e "$state/hold.json" ] || [ -e "$state/removal.json" ] || [ -e "$generation/untried" ] ||
        [ "${previous:-$generation}" != "$generation" ]; then
        [ ! -d "$previous" ] || echo "$((now - 1))" >"$previous/used"
        echo "$now" >"$generation/used"
        rm -f "$state/hold.json" "$state/removal.json"
    fi
    rm -f "$generation/untried" "$generation/failed.json" "$state/restart" "$SWITCHES/$name.undo"
    rm -f "$KEYS/$name.key.previous" "$KEYS/$name.env.previous" "$state"/removed.*
    for file in "$KEYS/$name.key" "$KEYS/$name.env"; do
        grep -qF -- "$file" "$generation/launch" || rm -f "$file"
    done
    shift 3
done
eval "set -- $leaving"
while [ $# != 0 ]; do
    [ -z "$2" ] || printf '%s\n' "$2" | put "$STATE/servers/$1/removal.json" 644
    [ -z "$3" ] || echo "$now" >"$(generation_of "$1")/used"
    rm -f "$SWITCHES/$1.undo"
    shift 3
done
# After a power cut, the guard must not find what was settled.
[ ! -d "$SWITCHES" ] || sync "$SWITCHES"
