# Replaces the gateway's keys, which count from its next request. "$@" is pairs of a name and its content.
# Uses: gateways leases
set -e
exclusively
put_secrets "$@"
