# Records what is proven ("$@"), and deletes the generations and the keys that are no longer used.
# Uses: leases
# Takes: keyed
set -e
exclusively
printf '%s\n' "$@" | put "$GATEWAY/proven" 600
rm -f "$GATEWAY/previous"
find "$GATEWAY" -mindepth 1 -maxdepth 1 -type d ! -name "$(readlink "$GATEWAY/current")" -exec rm -rf {} +
for file in "$GATEWAY_KEYS"/*; do
    case ${file##*/} in
        metrics.key | self-signed.*) ;; # others have been told to trust these
        client.key | clients.json) [ -n "$keyed" ] || rm "$file" ;;
        *) grep -qF -- "$file" "$GATEWAY/current/nginx.conf" || rm -f "$file" ;;
    esac
done
