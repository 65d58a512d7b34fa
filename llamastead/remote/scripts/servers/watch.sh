# Runs on the host, and restarts a server that has made no progress for $stall_seconds.
# Uses: leases stalls units
# Takes: stall_seconds
# Inherits: RUNTIME_DIRECTORY
interval=$((stall_seconds < 10 ? 2 : stall_seconds > 150 ? 30 : stall_seconds / 5))
notes=$RUNTIME_DIRECTORY

# Progress shows only at the end of a batch. So a server that is still computing also gets ten times
# what a batch has taken it so far, since attention slows down with the context.
batch_seconds() {
    sed -nE 's/^ *(--|export LLAMA_ARG_)?(batch-size|BATCH)[ =]+([0-9]+).*/\3/p' "$home" |
        awk -v slowness="$1" '{ size = $1 } END { printf "%.0f\n", 10 * (size ? size : 2048) * slowness }'
}

check() {
    pid=$(server_pid "$1")
    # A deploy, bench or tune that switches it has its own limits.
    [ "$pid" != 0 ] && [ ! -e "$SWITCHES/$1.undo" ] || { rm -f "$notes/$1"; return; }
    look_at "$1" "$interval" "$pid"
    last='' ticks='' seen=0 stuck=0 idle=0 known=0.2
    [ ! -f "$notes/$1" ] || read -r last ticks seen stuck idle known <"$notes/$1"
    now=$(uptime_seconds) used=$(ticks_of "${worker:-0}") known=${slowness:-$known}
    # A suspend does not count.
    passed=$((now - seen > 4 * interval ? 4 * interval : now - seen))
    if [ -n "$worker" ] && [ "$worker:$batches" = "$last" ]; then
        stuck=$((stuck + passed))
        [ "$used" = "$ticks" ] && [ ! -e "${home%/*}/workers" ] && idle=$((idle + passed)) || idle=0
    else
        stuck=0 idle=0
    fi
    echo "$worker:$batches ${used:--} $now $stuck $idle $known" >"$notes/$1"
    [ "$stuck" -ge "$stall_seconds" ] || return 0
    [ "$idle" -ge "$stall_seconds" ] ||
        [ "$stuck" -ge "$((stall_seconds + $(batch_seconds "$known")))" ] || return 0
    (
        exclusively
        [ ! -e "$SWITCHES/$1.undo" ] && [ "$(server_pid "$1")" = "$pid" ] || exit
        echo "\"$1\" has made no progress for $stuck s. Restarting it."
        record=$STATE/servers/$1/stalls
        # Those from before somebody else restarted it are past.
        tail -n 1 "$record" 2>/dev/null | grep -qF "$(property "$1" InvocationID)" || : >"$record"
        end_server restart "$1"
        echo "$(date +%s) $(property "$1" InvocationID)" >>"$record"
    )
}

while sleep "$interval"; do
    for link in "$LAUNCHERS"/llama-*; do
        [ ! -L "$link" ] || check "${link#"$LAUNCHERS"/llama-}"
    done
done
