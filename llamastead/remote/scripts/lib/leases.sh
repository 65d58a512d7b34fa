# Functions for the lease, which lets one run change the host. $LEASE holds a run's token, the
# process that lives as long as its connection, and who runs it. $LEASE.beat holds when it was last
# heard from.
# Sets: holder who

# Unlike the date, it is never stepped.
uptime_seconds() { cut -d. -f1 /proc/uptime; }

beat() { uptime_seconds >"$LEASE.$$" && mv -f "$LEASE.$$" "$LEASE.beat"; }

# A process as PID:START, since ids are reused; then its parent's id.
process() {
    sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk -v id="$1" '$1 != "Z" { print id ":" $20, $2 }'
}

# Sets $holder and $who. A closed connection ends a lease at once, and a silent one later.
lease_is_held() {
    holder=''
    read -r holder anchor who 2>/dev/null <"$LEASE" && read -r heard 2>/dev/null <"$LEASE.beat" &&
        [ "$(($(uptime_seconds) - heard))" -lt "$LEASE_SECONDS" ] || return 1
    [ "$anchor" = - ] || [ "$(process "${anchor%:*}" | cut -d' ' -f1)" = "$anchor" ]
}

# For what changes servers or the lease: one at a time, and to its end whatever becomes of the run.
exclusively() {
    trap '' HUP INT PIPE TERM
    mkdir -p "$RUN"
    exec 7>>"$LEASE.lock"
    flock 7
    check_lease
}
