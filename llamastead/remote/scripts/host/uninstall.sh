# Removes the servers in $servers, the paths "$@" and the accounts in $accounts.
# Uses: gateways leases units
# Takes: servers accounts
set -e
exclusively
remove_gateway
for name in $servers; do
    retire "$name"
done
remove_units "$GUARD_UNIT" "$WATCH_UNIT" "$WORKER_SOCKET" "$WORKER_UNIT" "$LINK_SOCKET" "$LINK_UNIT"
remove_images
rm -rf --one-file-system -- "$@"
for account in $accounts; do
    userdel "$account"
done
