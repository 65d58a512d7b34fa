# What a healthy server says of itself, and what the kernel and its log say of it.
# In a swap group, that is of $member. Its first answer may take $seconds.
# Uses: confinement router
# Takes: name member seconds only_loaded disturbs url keyed turned_off request adapters
unit=llama-$name.service
key=
[ -z "$keyed" ] || key=$KEYS/$name.key
query=${member:+?model=$member${only_loaded:+&$only_loaded}}

question() {
    props=$(ask_with_key "$key" -m "$seconds" "$url/props$query")
    section props; printf '%s\n' "$props"
    # Each further request would have the router try again.
    [ -z "$member" ] || case $props in *'"model_path"'*) ;; *) return ;; esac
    section models; ask_with_key "$key" -m 60 "$url/v1/models"
    section slots; [ -z "$disturbs" ] || ask_with_key "$key" -m "$seconds" "$url/slots$query"
    if [ -n "$adapters" ] && [ -n "$disturbs" ]; then
        section adapters; ask_with_key "$key" -m "$seconds" "$url/lora-adapters$query"
    fi
    section web-chat
    ask_with_key "$key" -m 60 -H 'Accept-Encoding: gzip' -o /dev/null -w '%{http_code}' "$url/"
    section without-key
    [ -z "$key" ] || ask -m 60 -o /dev/null -w '%{http_code}' -d '{}' "$url/v1/chat/completions"
    if [ -n "$request" ]; then
        section completion
        ask_with_key "$key" -m 900 -H 'Content-Type: application/json' --data-raw "$request" \
            "$url/v1/chat/completions$query"
    fi
}

if [ -n "$member" ]; then
    watch_member "$name" "$member" question
    section status; echo "$member_status"
    section limits; echo "$member_limits"
else
    question
    pid=$(server_pid "$name")
    section status; cat "/proc/$pid/status"
    section limits; cat "/proc/$pid/limits"
fi

invocation=$(systemctl show "$unit" --value -p InvocationID)
section invocation; echo "$invocation"
section drop-ins; systemctl show "$unit" --value -p DropInPaths
survey_confinement 2>/dev/null
section docker-limits; engine_limits

journal() { journalctl --sync; journalctl -q -o cat "_SYSTEMD_INVOCATION_ID=$invocation"; }
if [ -n "$member" ]; then
    # Its lines pass through the router, and perhaps through Compose, so they may come late.
    for _ in 1 2 3 4 5 6; do
        log=$(journal | member_log "$member" whole)
        [ -z "$log" ] || break
        sleep 0.5
    done
    section last-load; journal | member_log "$member" | tail -n 400
fi
section log
if [ -n "$member" ]; then printf '%s\n' "$log"; else journal | sed '/listening on http/q'; fi |
    grep -aiE "model buffer size|layers to GPU|n_ctx +=|mlock|using device|$turned_off" |
    head -n 20000
exit 0
