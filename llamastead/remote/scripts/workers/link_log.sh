# What the server $name has lost of its workers in the last $minutes.
# Takes: name minutes
journalctl --sync
journalctl -q -o cat --since="-${minutes}min" -n 3 "OBJECT_SYSTEMD_UNIT=llama-$name.service" _UID=0 \
    SYSLOG_IDENTIFIER=llamastead-link
exit 0
