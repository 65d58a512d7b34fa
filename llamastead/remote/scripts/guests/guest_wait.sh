# Inside a guest that has just started: waits for its boot, and for DHCP.
for _ in $(seq 60); do
    case $(timeout 180 systemctl is-system-running --wait 2>/dev/null) in '' | offline) sleep 1 ;; *) break ;; esac
done
for _ in $(seq 30); do
    awk 'NR > 1 && $2 == "00000000" { found = 1 } END { exit !found }' /proc/net/route && break
    sleep 1
done
exit 0
