# The survey's part on a worker, and on a host whose servers have workers.

survey_workers() {
    [ -d "$WORKER" ] || [ -d "$LINKS" ] || return 0
    for file in "$WORKER"/* "$WORKER"/generations/* "$WORKER_SOCKET" "$WORKER_UNIT"; do
        [ -f "$file" ] && section "worker-file $file" && cat "$file"
    done
    for file in "$LINKS"/* "$LINKS"/*/* "$LINK_SOCKET" "$LINK_UNIT"; do
        [ -f "$file" ] && section "link-file $file" && cat "$file"
    done
    section worker-socket; systemctl show "${WORKER_SOCKET##*/}" -p ActiveState,UnitFileState,Listen
    section worker-key; cat "$WORKER_KEYS/key.pub"
    section worker-authorized; cat "$WORKER_KEYS/authorized"
    section worker-caches; du -sb "$WORKER_CACHE"/*/
    section link-key; cat "$LINK_KEYS/key.pub"
    section link-uses; cut -d' ' -f2,3 "$GENERATIONS"/*/*/workers
    return 0
}
