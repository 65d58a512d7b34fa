# Starts the guest $id, or with $restart restarts it, to the end whatever becomes of the run.
# $tool is pct, qm or lxc.
# Uses: hypervisor
# Takes: id tool restart
trap '' PIPE
mkdir -p "$LOGS"
log=$LOGS/guest-$id.log
make_nodes_for "$id"

is() {
    if [ "$tool" = pct ]; then # pct calls it running while it is still being set up
        lxc-info -n "$id" -s -H | grep -qix "$1"
    else
        qm status "$id" | grep -qx "status: $1"
    fi
}

# under_ha STATE SECONDS: for a guest under HA, pct and qm only leave a request. Waits for it.
under_ha() {
    grep -q '^Requesting HA' "$log" || return 0
    deadline=$(($(date +%s) + $2))
    until is "$1" 2>/dev/null; do
        [ -e "$(config_of "$id")" ] || { echo "HA has moved it to another node"; return 1; }
        [ "$(date +%s)" -lt "$deadline" ] ||
            { echo "it is not $1 $2 s after that request; \"ha-manager status\" says why"; return 1; }
        sleep 2
    done
}

# HA may have been quicker.
start() { is running 2>/dev/null || { "$tool" start "$id" && under_ha running 180; }; }

power() {
    if [ "$tool" = qm ] && [ -n "$restart" ]; then
        # Its "reboot" returns before the start, and hides its failure.
        qm shutdown "$id" --timeout 600 || return 1
        # HA would drop a start that came before the stop. If none comes, it is to keep running.
        under_ha stopped 660 || { qm start "$id"; return 1; }
        start
    elif [ "$tool" = pct ] && [ -n "$restart" ]; then
        pct reboot "$id" # which does not go through HA
    elif [ "$tool" != lxc ]; then
        start
    elif systemctl is-active --quiet "lxc@$id.service"; then
        systemctl restart "lxc@$id.service" && lxc-wait -n "$id" -s RUNNING -t 60
    else
        { [ -z "$restart" ] || lxc-stop -n "$id"; } &&
            lxc-start -n "$id" --logfile /dev/stderr --logpriority ERROR
    fi
}

# What stays running must not hold this reply open.
: >"$log"
if ! (trap - PIPE && power) >>"$log" 2>&1; then
    # LXC's first error is the cause, and the rest follow from it.
    if [ "$tool" = lxc ]; then head -n 4 "$log"; else tail -n 6 "$log"; fi
    exit 1
fi
rm -f "$RUN/guests/$id"
