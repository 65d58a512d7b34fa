# Inside a guest that has just started: waits for its boot, and up to $seconds for a default route.
# Takes: seconds
for _ in $(seq 60); do
    case $(timeout 180 systemctl is-system-running --wait 2>/dev/null) in '' | offline) sleep 1 ;; *) break ;; esac
done
for waited in $(seq "$seconds"); do
    awk 'NR > 1 && $2 == "00000000" { found = 1 } END { exit !found }' /proc/net/route && exit 0
    # One for IPv6 often comes first, so it counts only once DHCP has had its time.
    [ "$waited" -gt $((seconds / 2)) ] &&
        awk '$2 == "00" && $10 != "lo" { found = 1 } END { exit !found }' /proc/net/ipv6_route &&
        exit 0
    sleep 1
done
section no-route
