systemctl "$@"
