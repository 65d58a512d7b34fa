# Returns the gateway to the generation that served before, or stops it if none did. Its keys stay new.
# Uses: gateways leases
exclusively
if [ -L "$GATEWAY/previous" ] && use_gateway "$(readlink "$GATEWAY/previous")"; then
    rm "$GATEWAY/previous"
    section restored
else
    systemctl disable --now --quiet "$gateway_unit"
fi
exit 0
