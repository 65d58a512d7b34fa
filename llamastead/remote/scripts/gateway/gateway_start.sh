# Writes a generation of the gateway, has nginx check it, and switches to it; or back, if it does not
# answer. "$@" is pairs of a file's name and its content, and $secrets the same for its keys.
# With $names, it makes the certificate $cert for those, once.
# Uses: gateways leases quiet_packages
# Takes: generation secrets cert key names
set -e
exclusively
put_to_rest
if ! getent passwd "$GATEWAY_USER" >/dev/null; then
    getent group "$GATEWAY_USER" >/dev/null || groupadd --system "$GATEWAY_USER"
    useradd --system --gid "$GATEWAY_USER" --home-dir /nonexistent --no-create-home \
        --shell /usr/sbin/nologin "$GATEWAY_USER"
fi
# That group may read the keys of this host's servers.
if getent group "$SERVICE_USER" >/dev/null && ! id -Gn "$GATEWAY_USER" | tr ' ' '\n' | grep -qx "$SERVICE_USER"; then
    usermod --append --groups "$SERVICE_USER" "$GATEWAY_USER"
fi
install -d -m 750 -g "$GATEWAY_USER" "$GATEWAY_KEYS" "$GATEWAY_RUN"

mkdir -p "$GATEWAY/$generation"
while [ $# != 0 ]; do
    printf %s "$2" | put "$GATEWAY/$generation/$1" 644
    shift 2
done
eval "put_secrets $secrets"
[ -s "$GATEWAY_KEYS/metrics.key" ] || openssl rand -hex 24 | put_secret metrics.key

if [ -n "$names" ] && ! { [ -s "$cert" ] && [ -s "$key" ]; }; then
    own=$(ip -o address show scope global | awk '{ sub(/\/.*/, "", $4); print $4 }')
    # shellcheck disable=SC2086
    subjects=$(printf '%s\n' "$names" "$(uname -n)" "$(uname -n).local" $own | sort -u |
        sed -nE 's/^([0-9.]+|[0-9a-f]*:[0-9a-f:]+)$/IP:&/p; t; s/^[A-Za-z0-9_.-]+$/DNS:&/p' | paste -sd,)
    rm -f "$cert"
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 | put_secret "${key##*/}"
    # Not an authority, so that trusting it lets this host speak for no other name.
    made=$(openssl req -config /dev/null -x509 -key "$key" -days 3650 -subj "/CN=llamastead on $(uname -n | tr -cd 'A-Za-z0-9.-' | cut -c1-50)" \
        -addext "subjectAltName=$subjects" -addext basicConstraints=critical,CA:FALSE \
        -addext extendedKeyUsage=serverAuth)
    printf '%s\n' "$made" | put_secret "${cert##*/}"
fi

# No key has a passphrase to ask for, and nobody is there to give one.
if ! said=$(setsid nginx -t -q -c "$GATEWAY/$generation/nginx.conf" 2>&1); then
    section rejected; printf '%s\n' "$said"
    exit 0
fi

# What served before stays the way back, through any number of runs that die.
if [ ! -L "$GATEWAY/previous" ] && systemctl is-active --quiet "$gateway_unit"; then
    ln -s "$(readlink "$GATEWAY/current")" "$GATEWAY/previous"
fi
since=$(date +%s)
if ! use_gateway "$generation"; then
    section failed
    journalctl --sync
    journalctl -q -o cat -n 40 -u "$gateway_unit" --since "@$since" || true
fi
