# Starts the stall check as $text and $unit, or without them removes it.
# Takes: text unit
set -e
if [ -n "$unit" ]; then
    printf %s "$text" | put "$WATCH" 644
    printf %s "$unit" | put "$WATCH_UNIT" 644
    systemctl enable --quiet "${WATCH_UNIT##*/}"
    systemctl restart "${WATCH_UNIT##*/}"
else
    [ ! -e "$WATCH_UNIT" ] || systemctl disable --now --quiet "${WATCH_UNIT##*/}"
    rm -f "$WATCH" "$WATCH_UNIT"
    systemctl daemon-reload
fi
