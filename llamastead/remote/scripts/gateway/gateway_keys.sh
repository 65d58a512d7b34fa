# Replaces keys that the gateway has. They count from its next request.
# "$@" is pairs of a file's name and its content.
# Uses: gateways leases
set -e
exclusively
while [ $# != 0 ]; do
    [ ! -e "$GATEWAY_KEYS/$1" ] || put_secrets "$1" "$2"
    shift 2
done
