# The gateway's part of the survey. $gateway_hosts has the names of the hosts that it offers, and
# $gateway_tls the files on this host that its "tls" names: one in each line.
# Uses: gateways
# Optional: gateway_hosts gateway_tls

survey_gateway() {
    printf '%s\n' "${gateway_hosts:-}" | while IFS= read -r name; do
        [ -n "$name" ] || continue
        section "address $name"
        { timeout 10 getent ahostsv4 -- "$name" || timeout 10 getent ahostsv6 -- "$name"; } |
            awk '{ print $1 }' | sort | head -n 1
    done
    section gateway-tls-files
    printf '%s\n' "${gateway_tls:-}" | while IFS= read -r file; do
        [ ! -f "$file" ] || printf '%s\n' "$file"
    done
    [ -d "$GATEWAY" ] || return 0
    section gateway
    systemctl show "$gateway_unit" -p ActiveState,UnitFileState
    pid=$(systemctl show "$gateway_unit" --value -p MainPID)
    echo "Sockets=$(find "/proc/${pid:-0}/fd" -lname 'socket:*' -printf '%l ')"
    [ ! -s "$GATEWAY_RUN/tls" ] || sha256sum --status --check "$GATEWAY_RUN/tls" || echo TlsChanged=yes
    section gateway-health; gateway_health 5
    section gateway-unit; cat "$GATEWAY_UNIT"
    section gateway-proven; cat "$GATEWAY/proven"
    for file in "$GATEWAY"/current/*; do
        [ -f "$file" ] && section "gateway-file ${file##*/}" && cat "$file"
    done
    for file in "$GATEWAY_KEYS"/*; do
        [ -f "$file" ] && section "gateway-secret ${file##*/}" &&
            echo "$(digest <"$file") $(stat -c '%a %U %G' "$file")"
    done
    return 0
}
