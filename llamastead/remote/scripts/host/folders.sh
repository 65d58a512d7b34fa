set -e
mkdir -p "$BUILDS" "$GENERATIONS" "$LAUNCHERS" "$KEYS" "$STATE/servers" "$STATE/verified"
echo "$HOST_FORMAT" | put "$STATE/format" 644
