# What status needs beyond the survey, of the host and of the servers "$@". Reads only.
# Uses: cards
# Takes: cards
exec 2>/dev/null

section now; date +%s
[ ! -e /run/reboot-required ] || { section reboot-required; cat /run/reboot-required.pkgs; }
section new-kernels; find /boot -maxdepth 1 -name 'vmlinuz-*' -cnewer "$BOOTED" -printf '%f\n'
section oom-kills; sed -n 's/^oom_kill //p' /proc/vmstat

if [ -n "$cards" ]; then
    section cards; card_figures
    section links
    timeout 30 nvidia-smi --format=csv,noheader \
        --query-gpu=pci.bus_id,pcie.link.width.current,pcie.link.width.max
fi
for address in $cards; do
    link=$(readlink -f "/sys/bus/pci/devices/$address")
    vendor=$(cat "$link/vendor")
    # AMD's and Intel's cards have a switch inside, and only its far end shows the slot's lanes.
    outer=${link%/*/*}
    [ "$vendor" = 0x10de ] || [ "$(cat "${link%/*}/vendor" "$outer/vendor" | grep -cx "$vendor")" != 2 ] ||
        link=$outer
    echo "$address, $(cat "$link/current_link_width"), $(cat "$link/max_link_width"), $(cat "${link%/*}/max_link_width")"
done

for name in "$@"; do
    unit=llama-$name.service
    section "unit $name"; systemctl show "$unit" -p ActiveState,SubState,Result,NRestarts,InvocationID
    sed 's/^/Stall /' "$STATE/servers/$name/stalls"
    pid=$(server_pid "$name")
    section "swap $name"
    # With its children, which in a swap group hold the model.
    [ "$pid" = 0 ] || grep -lE "^P?Pid:[[:space:]]+$pid\$" /proc/[0-9]*/status | xargs -r grep -h '^VmSwap:'
    section "events $name"
    journalctl -q -b -o short-unix --no-hostname --since -24h -n 2000 _PID=1 "UNIT=$unit"
    section "failure $name"
    failed=$(journalctl -q -b -o cat -n 1 --output-fields=INVOCATION_ID _PID=1 "UNIT=$unit" \
        MESSAGE_ID=d9b373ed55a64feb8242e02dbe79a49c) # systemd's "Failed with result"
    [ -z "$failed" ] || journalctl -q -o cat -n 400 "_SYSTEMD_INVOCATION_ID=$failed" + "INVOCATION_ID=$failed"
done
exit 0
