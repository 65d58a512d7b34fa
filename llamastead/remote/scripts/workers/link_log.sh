# What the server $name has lost of its workers in the last minute.
# Takes: name
journalctl --sync
journalctl -q -o cat --since=-1min -n 3 "OBJECT_SYSTEMD_UNIT=llama-$name.service" _UID=0 \
    SYSLOG_IDENTIFIER=llamastead-link
exit 0
