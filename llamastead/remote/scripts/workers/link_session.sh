# systemd runs this for each connection to one of a server's ports to its workers.
# Uses: links
inode=$(readlink "/proc/$$/fd/0" | tr -dc 0-9)
ends=$(awk -v inode="$inode" '$10 == inode { print $2, $3 }' /proc/net/tcp)
here=${ends% *} there=${ends#* }
# The user of the other end, for as long as it keeps that open.
client() {
    awk -v ends="$there $here" '$2 " " $3 == ends && $4 ~ /^0[18]$/ { print $8; exit }' /proc/net/tcp
}
# Any user of this host can connect to its loopback, and a worker runs whatever it is sent.
[ "$(client)" = "$(id -u "$SERVICE_USER")" ] || { echo "This port is only for llamastead's servers."; exit 0; }

number=$((0x${here%:*}))
address=$((number & 255)).$((number >> 8 & 255)).$((number >> 16 & 255)).$((number >> 24))
read -r _ folder generation server cache sizes worker <<END
$(grep -hsF "$address " "$GENERATIONS"/*/*/workers | head -n 1)
END
exec 3>&1
said=$(ask_worker "$folder" worker serve "$generation" "$server" "$cache" "$sizes" 2>&1 >&3)
[ -n "$(client)" ] || exit 0

# Otherwise the server would seem healthy until its next request. It starts again by itself.
logger --journald <<END
MESSAGE=error: the worker $worker is gone: $(echo "${said:-it ended}" | tr -d '\r' | tail -n 4 | tr '\n' ' ')
PRIORITY=3
SYSLOG_IDENTIFIER=llamastead-link
OBJECT_SYSTEMD_UNIT=llama-$server.service
END
systemctl kill --signal=TERM "llama-$server.service" 2>/dev/null
exit 0
