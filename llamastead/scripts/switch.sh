# Makes $generation the server's own. $then is "start", "stop" or "leave", for no systemd.
# $key is the new key file, "previous" for the one before, or empty.
set -e
unit=llama-$name.service
key_file=$KEYS/$name.key

# Stays until the proof is recorded, so that the run after an interruption starts it afresh.
touch "$STATE/servers/$name/restart"

if [ "$key" = previous ]; then
    [ ! -e "$key_file.previous" ] || mv -f "$key_file.previous" "$key_file"
elif [ -n "$key" ]; then
    [ -e "$key_file.previous" ] || ln "$key_file" "$key_file.previous"
    printf %s "$key" | put "$key_file" 640 "$SERVICE_USER"
fi
ln -sfn "$generation/launch" "$LAUNCHERS/.new"
mv -fT "$LAUNCHERS/.new" "$LAUNCHERS/llama-$name"

if [ -s "$generation/unit" ]; then
    put "$UNITS/$unit" 644 <"$generation/unit"
    systemctl daemon-reload
elif [ -e "$UNITS/$unit" ]; then
    systemctl disable --now --quiet "$unit"
    rm "$UNITS/$unit"
    systemctl daemon-reload
fi

case $then in
    start)
        systemctl enable --quiet "$unit"
        systemctl restart "$unit" || true # the proof says why
        ;;
    stop) systemctl disable --now --quiet "$unit" ;;
esac
