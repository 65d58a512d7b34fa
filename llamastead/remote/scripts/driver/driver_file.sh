# Makes one of our files around the driver hold $content, or with none removes it.
# Takes: file content working
set -e
unit=${file##*/}
case $file in
    "$NO_NOUVEAU") touch "$STATE/initramfs-is-stale" ;;
    "$WAKE_UNIT") [ ! -e "$file" ] || systemctl disable --quiet "$unit" ;;
    "$WAKE") [ -n "$content" ] || systemctl stop llamastead-wake-retry.service 2>/dev/null || true ;;
    "$CARD_UNIT")
        # A limit that is no longer asked for would otherwise hold until the next boot.
        sed -n 's/^ExecStart=nvidia-smi -i \([0-9a-f:.]*\) -pl .*/\1/p' "$file" 2>/dev/null |
            while read -r card; do
                case $content in *"-i $card -pl"*) continue ;; esac
                watts=$(nvidia-smi -i "$card" --query-gpu=power.default_limit \
                    --format=csv,noheader,nounits) && nvidia-smi -i "$card" -pl "$watts" || true
            done
        [ ! -e "$file" ] || systemctl disable --quiet "$unit" ;;
esac

mkdir -p "${file%/*}"
if [ -n "$content" ]; then printf %s "$content" | put "$file" 644; else rm -f -- "$file"; fi

case $file in
    "$NO_NOUVEAU") # which would otherwise load from the initramfs
        ! command -v update-initramfs >/dev/null || update-initramfs -u -k all
        rm "$STATE/initramfs-is-stale" ;;
    "$WAKE_UNIT")
        systemctl daemon-reload
        [ -z "$content" ] || systemctl enable --quiet "$unit" ;;
    "$CARD_UNIT")
        systemctl daemon-reload
        if [ -n "$content" ]; then
            [ -z "$working" ] || systemctl restart "$unit" ||
                { journalctl -q -o cat -n 6 -u "$unit"; exit 1; }
            systemctl enable --quiet "$unit"
        else
            systemctl stop "$unit" 2>/dev/null || true
        fi ;;
esac
