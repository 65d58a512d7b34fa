# Notes how to undo each switch, and starts the guard that does so if this run dies.
# "$@" is pairs of a name and its record. $guard_unit is empty without systemd.
# Uses: leases
# Takes: guard guard_unit
set -e
exclusively
mkdir -p "$SWITCHES"
if [ -n "$guard_unit" ]; then
    printf '%s\n' "$guard" | put "$GUARD" 600
    if ! printf %s "$guard_unit" | cmp -s - "$GUARD_UNIT"; then
        printf %s "$guard_unit" | put "$GUARD_UNIT" 644
    fi
    [ -L "$UNITS/multi-user.target.wants/${GUARD_UNIT##*/}" ] &&
        [ "$(systemctl show --value -p NeedDaemonReload "${GUARD_UNIT##*/}")" = no ] ||
        systemctl enable --quiet "${GUARD_UNIT##*/}"
fi
while [ $# != 0 ]; do
    printf '%s\n' "$2" | put "$SWITCHES/$1.undo" 600
    shift 2
done
sync "$SWITCHES" "$STATE"
[ -z "$guard_unit" ] || systemctl restart "${GUARD_UNIT##*/}"
