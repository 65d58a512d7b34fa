# Functions for a server with "idle_stop". A socket has its port, and starts a proxy and the server.
# Starting the server's unit starts all three, and stopping the socket stops them.
# Uses: leases

# Without its ".socket" or ".service".
idle_unit() { echo "llamastead-idle-$1"; }

has_socket() { [ -e "$UNITS/$(idle_unit "$1").socket" ] || [ -e "$UNITS/$(idle_unit "$1").service" ]; }

# changes_socket NAME FOLDER: whether that generation's socket or proxy is not the installed one.
changes_socket() {
    [ "$(cat "$2/socket" "$2/proxy" 2>/dev/null)" != \
        "$(cat "$UNITS/$(idle_unit "$1").socket" "$UNITS/$(idle_unit "$1").service" 2>/dev/null)" ]
}

remove_socket() (
    unit=$(idle_unit "$1")
    systemctl stop "$unit.socket" "$unit.service" 7>&- 2>/dev/null || true
    systemctl reset-failed "$unit.socket" "$unit.service" 2>/dev/null || true
    rm -f "$UNITS/sockets.target.wants/$unit.socket" "$UNITS/$unit.socket" "$UNITS/$unit.service"
)

# keep_awake NAME WHO SECONDS: the proxy reads this when its time is up. 0 lets the server go.
keep_awake() {
    [ "$3" != 0 ] || { rm -f "$AWAKE/$1@$2"; return; }
    mkdir -p "$AWAKE" && echo "$(($(uptime_seconds) + $3))" | put "$AWAKE/$1@$2" 644
}
