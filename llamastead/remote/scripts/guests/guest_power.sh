# Starts the guest $id, or with $restart restarts it, to the end whatever becomes of the run.
# $tool is pct, qm or lxc.
# Uses: hypervisor
# Takes: id tool restart
trap '' PIPE
mkdir -p "$LOGS"
log=$LOGS/guest-$id.log
make_nodes_for "$id"

power() {
    if [ "$tool" = qm ]; then # whose "reboot" returns before the start, and hides its failure
        { [ -z "$restart" ] || qm shutdown "$id" --timeout 600; } && qm start "$id"
    elif [ "$tool" = pct ]; then
        [ -n "$restart" ] && verb=reboot || verb=start
        pct "$verb" "$id"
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
