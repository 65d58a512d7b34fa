# Shows which boot this is, and with $reboot ends it once the reply is on its way.
# Takes: reboot
set -e
cat /proc/sys/kernel/random/boot_id
[ -z "$reboot" ] || { mkdir -p "$STATE" && touch "$STATE/rebooted" && sync "$STATE"; }
[ -z "$reboot" ] || systemd-run --quiet --on-active=2 --timer-property=AccuracySec=1ms systemctl reboot
# "degraded" is a finished boot too.
[ -n "$reboot" ] || timeout 120 systemctl is-system-running --wait >/dev/null || true
