# Functions for whose turn it is to change the host. $TURN holds a run's token, the process that
# lives as long as its connection, and who runs it. $TURN.beat holds when it was last heard from.

# Unlike the date, it is never stepped.
uptime_seconds() { cut -d. -f1 /proc/uptime; }

beat() { uptime_seconds >"$TURN.$$" && mv -f "$TURN.$$" "$TURN.beat"; }

# A process as PID:START, since ids are reused; then its parent's id.
process() {
    sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk -v id="$1" '$1 != "Z" { print id ":" $20, $2 }'
}

# Sets $holder and $who. A closed connection ends a turn at once, and a silent one after a lease.
# shellcheck disable=SC2034
turn_is_held() {
    holder=''
    read -r holder anchor who 2>/dev/null <"$TURN" && read -r heard 2>/dev/null <"$TURN.beat" &&
        [ "$(($(uptime_seconds) - heard))" -lt "$LEASE_SECONDS" ] || return 1
    [ "$anchor" = - ] || [ "$(process "${anchor%:*}" | cut -d' ' -f1)" = "$anchor" ]
}

# For what changes servers or the turn: one at a time, and to its end whatever becomes of the run.
exclusively() {
    trap '' HUP INT PIPE TERM
    mkdir -p "$RUN"
    exec 7>>"$TURN.lock"
    flock 7
    check_turn
}
