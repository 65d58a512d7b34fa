# Up to $count entries of the journal that "$@" selects, oldest first. It waits up to $seconds for
# one that is not $cursor, but no longer than the process $connection lives.
# Takes: count cursor seconds connection
# journalctl ends when its reader does.
timeout "$seconds" journalctl --follow --no-tail "$@" 2>/dev/null | grep -qvF -e "\"$cursor\"" &
reader=$!
while kill -s 0 "$reader" 2>/dev/null; do
    [ -d "/proc/$connection" ] || { kill "$reader"; exit 0; }
    sleep 0.2
done
journalctl "$@" 2>/dev/null | head -n "$count"
