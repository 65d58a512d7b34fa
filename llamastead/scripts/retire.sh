# Removes a server of ours. Its model, its build and any drop-ins of the user's stay.
set -e
unit=llama-$name.service
if [ -e "$UNITS/$unit" ]; then
    systemctl disable --now --quiet "$unit"
    rm "$UNITS/$unit"
    systemctl daemon-reload
    systemctl reset-failed "$unit" 2>/dev/null || true
fi
rm -f "$LAUNCHERS/llama-$name" "$KEYS/$name.key" "$KEYS/$name.key.previous"
# The generations go last: they are what marks the server as ours.
rm -rf "${STATE:?}/servers/$name" "${GENERATIONS:?}/$name"
