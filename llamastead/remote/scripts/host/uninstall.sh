# Removes the servers in $servers, the paths "$@" and the accounts in $accounts.
# Uses: gateways leases units
# Takes: servers accounts
set -e
exclusively
remove_gateway
for name in $servers; do
    retire "$name"
done
for unit in "$GUARD_UNIT" "$WATCH_UNIT"; do
    [ -e "$unit" ] || continue
    systemctl disable --now --quiet "${unit##*/}"
    rm "$unit"
    systemctl daemon-reload
done
remove_images
rm -rf --one-file-system -- "$@"
for account in $accounts; do
    userdel "$account"
done
