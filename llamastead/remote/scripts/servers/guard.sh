# Runs on the host while servers are being switched, and at boot if a switch was cut short.
# If the run that switches them is gone, it puts back what served before, and checks that.
# Uses: idle leases router undo units
# Takes: load_seconds
while :; do
    [ -n "$(switching)" ] || exit 0
    if ! lease_is_held; then
        exclusively
        lease_is_held || break
        exec 7>&-
    fi
    sleep 0.5
done

# Should that run wake up, it must not carry on.
rm -f "$LEASE.beat"
echo "guard - -" | put "$LEASE" 644
checks=$RUN/guard
rm -rf "$checks" && mkdir -m 700 "$checks"
cp "$SWITCHES"/*.undo "$checks" 2>/dev/null
# shellcheck disable=SC2046
names=$(go_back $(switching))
status=$?
exec 7>&-
trap - TERM

check() {
    url=$(cat "$previous/url")
    end=$(($(uptime_seconds) + load_seconds))
    until [ "$(health "$url" "$KEYS/$1.key" 5)" = 200 ]; do
        [ "$(uptime_seconds)" -lt "$end" ] || { echo "it is not healthy"; return; }
        sleep 1
    done
    [ -z "$members" ] || { check_members "$1"; return; }
    [ -z "$request" ] || ask_with_key "$KEYS/$1.key" -m 900 -H 'Content-Type: application/json' \
        --data-raw "$request" "$url/v1/chat/completions" | grep -qiF -- "$expect" ||
        { echo "it does not give its known answer"; return; }
    kib=$(awk '/^VmLck:/ { print $2 }' "/proc/$(server_pid "$1")/status")
    [ "$((${kib:-0} * 1024))" -ge "$locked" ] || echo "it has less memory locked than before"
}

# $members has four words for each: its name, and its request, expect and locked.
check_members() {
    group=$1
    eval "set -- $members"
    while [ $# != 0 ]; do
        watch_member "$group" "$1" ask_member "$1" "$2" >"$checks/said"
        grep -qiF -- "${3:-model_path}" "$checks/said" ||
            { echo "\"$1\" does not load, or give its known answer"; return; }
        [ "$((member_locked * 1024))" -ge "$4" ] ||
            { echo "\"$1\" has less memory locked than before"; return; }
        shift 4
    done
}

ask_member() {
    if [ -n "$2" ]; then
        ask_with_key "$KEYS/$group.key" -m "$((load_seconds + 900))" \
            -H 'Content-Type: application/json' --data-raw "$2" "$url/v1/chat/completions"
    else
        ask_with_key "$KEYS/$group.key" -m "$load_seconds" "$url/props?model=$1"
    fi
}

mkdir -p "$LOGS"
# shellcheck disable=SC2034
SWITCHES=$checks
for name in $names; do
    undo_record "$name"
    outcome="it is stopped, as it was"
    if [ -n "$serving" ]; then
        if has_socket "$name"; then
            keep_awake "$name" guard "$((load_seconds + 900))"
            systemctl start "llama-$name.service" # it may be idle again by now
        fi
        fault=$(check "$name")
        keep_awake "$name" guard 0
        outcome="it is back on ${previous##*/}${fault:+, but }${fault:-, and proven}"
    fi
    echo "$(date -u +%FT%TZ) The run that switched \"$name\" ended early: $outcome." |
        tee -a "$LOGS/guard.log"
done
rm -rf "$checks"
exit "$status" # systemd tries again
