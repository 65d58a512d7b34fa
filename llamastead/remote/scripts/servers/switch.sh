# Makes $generation the server's own, and with $runs starts it. $key is its key file, if any.
# Uses: drain idle leases units
# Takes: name generation runs key secrets tls_cert tls_key
set -e
exclusively
if [ -n "$key" ]; then
    [ -e "$KEYS/$name.key.previous" ] || ln "$KEYS/$name.key" "$KEYS/$name.key.previous"
    printf %s "$key" | put "$KEYS/$name.key" 640 "$SERVICE_USER"
fi
if [ -n "$secrets" ]; then
    [ -e "$KEYS/$name.env.previous" ] || ln "$KEYS/$name.env" "$KEYS/$name.env.previous"
    printf %s "$secrets" | put "$KEYS/$name.env" 640 "$SERVICE_USER"
fi
{ [ -z "$tls_key" ] || sha256sum -- "$tls_cert" "$tls_key" || true; } | put "$STATE/servers/$name/tls" 600
! changes_socket "$name" "$generation" || drain "$name"
use_generation "$name" "$generation"
[ -z "$runs" ] || [ "$(property "$name" UnitFileState)" = enabled ] ||
    systemctl enable --quiet "llama-$name.service"

# Last, so that no new request has time to begin.
drain "$name"
if [ -n "$runs" ]; then
    end_server restart "$name" || true # the proof says why
elif [ -s "$generation/unit" ]; then
    end_server stop "$name"
    systemctl disable --quiet "llama-$name.service"
else
    remove_unit "$name"
fi
