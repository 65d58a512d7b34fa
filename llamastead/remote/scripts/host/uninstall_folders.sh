# Comes last: our records, and then our folders where nothing else is in them.
# Uses: leases store
set -e
exclusively
rm -rf --one-file-system -- "$@"
rm -f -- "$(use_list)" 2>/dev/null || true
rmdir "$MODELS" "$STATE/verified" 2>/dev/null || true
# The format describes what stays.
[ "$(ls -A "$STATE" 2>/dev/null)" != format ] || rm "$STATE/format"
rmdir "$STATE" "$KEYS" "$CACHE" "${BUILDS%/*}" 2>/dev/null || true
rm -rf "$RUN"
