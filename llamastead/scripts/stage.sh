# Writes a generation beside the one in use, and has the binary judge its command line.
set -e
[ -d "$generation" ] || { mkdir -p "$generation" && touch "$generation/untried"; }
mkdir -p "$STATE/servers/$name"
printf %s "$launcher" | put "$generation/launch" 755
printf %s "$unit" | put "$generation/unit" 644
printf %s "$url" | put "$generation/url" 644
# The check needs a key file that it can read. A changed key waits for the switch.
if [ -n "$key" ]; then
    [ -e "$KEYS/$name.key" ] || printf %s "$key" | put "$KEYS/$name.key" 640 "$SERVICE_USER"
    chown "root:$SERVICE_USER" "$KEYS/$name.key"
    chmod 640 "$KEYS/$name.key"
fi
[ -z "$on_nvidia" ] || wake_cards
[ -z "$on_nvidia" ] || [ -z "$on_vulkan" ] || nvidia-modprobe -m >/dev/null 2>&1 || true

# With --version last, it checks every option and loads nothing.
section check
run_as "$SERVICE_USER" env HOME=/nonexistent timeout 120 "$generation/launch" --version &&
    status=0 || status=$?
section status
echo "$status"
