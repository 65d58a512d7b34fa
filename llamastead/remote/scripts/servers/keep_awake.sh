# Keeps a server with "idle_stop" from stopping for $seconds. Given its public $url, also wakes it.
# Uses: idle units
# Takes: name token seconds url
keep_awake "$name" "$token" "$seconds" || exit
[ -n "$url" ] || exit 0
if ! systemctl is-active --quiet "$(idle_unit "$name").socket"; then
    section closed
    journalctl --sync
    journalctl -q -o cat -n 4 -u "$(idle_unit "$name").socket"
    exit 0
fi
# A start that has just failed is not tried again: its log is what the caller needs.
has_failed() { [ "$(property "$name" ActiveState)" = failed ] && [ "$(property "$name" Result)" != timeout ]; }
# The proxy may have decided to end just before. Either it takes this connection, and so has not,
# or the connection starts it anew.
has_failed || ask -m 1 -o /dev/null "$url/health"
has_failed || systemctl start "llama-$name.service"
exit 0
