# Which of the paths "$@" exist; and which accounts are as we make them, and so not the user's.
for path in "$@"; do
    [ ! -e "$path" ] && [ ! -L "$path" ] || printf '%s\n' "$path"
done
section packages
sort -u "$ADDED_PACKAGES" 2>/dev/null || true
section accounts
getent passwd "$SERVICE_USER" "$BUILD_USER" "$GATEWAY_USER" "$LINK_USER" "$WORKER_USER" |
    sed -n -e 's|:.*:/nonexistent:/usr/sbin/nologin$||p' -e "s|:.*:$WORKER:/bin/sh\$||p"
