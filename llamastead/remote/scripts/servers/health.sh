# Waits up to $seconds for the server to be healthy or to die. Shows its state and its log.
# Takes: name seconds
unit=llama-$name.service
url=$(cat "$(dirname "$(readlink "$LAUNCHERS/llama-$name")")/url")
property() { systemctl show "$unit" --value -p "$1"; }
invocation=$(property InvocationID)
end=$(($(date +%s) + seconds))

section health
while :; do
    if [ "$(property ActiveState)" != active ] || [ "$(property InvocationID)" != "$invocation" ]; then
        echo dead
        break
    fi
    [ "$(health "$url" "$KEYS/$name.key" 5)" = 200 ] && healthy=yes &&
        echo healthy && break
    [ "$(date +%s)" -lt "$end" ] || { echo waiting; break; }
    sleep 0.2
done
section invocation
echo "$invocation"
section log
[ -z "${healthy:-}" ] || exit 0
journalctl --sync
journalctl -q -o cat -n 400 "_SYSTEMD_INVOCATION_ID=$invocation" + "INVOCATION_ID=$invocation"
exit 0
