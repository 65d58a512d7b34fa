# Writes "$@", pairs of a path and its text; one with no text goes. Makes the key in $keys for the
# group $group, if there is none. With $socket, the worker's port is opened.
# Takes: keys group socket
set -e
if [ -n "$keys" ] && [ ! -e "$keys/key.pub" ]; then
    mkdir -p "$keys"
    rm -f "$keys/new" "$keys/new.pub"
    ssh-keygen -q -t ed25519 -N '' -C llamastead -f "$keys/new"
    put "$keys/key" 640 "$group" <"$keys/new"
    rm "$keys/new"
    mv "$keys/new.pub" "$keys/key.pub"
fi
units='' port=''
while [ $# != 0 ]; do
    case $1 in "$UNITS"/*) units=yes ;; esac
    case $1 in "$WORKER_SOCKET") port=yes ;; esac
    case $1 in "$WORKER"/generations/*) mode=755 ;; *) mode=644 ;; esac
    if [ -n "$2" ]; then
        mkdir -p "${1%/*}"
        printf %s "$2" | put "$1" "$mode"
    else
        rm -f -- "$1"
        case $1 in "$LINKS"/*) rmdir --ignore-fail-on-non-empty "${1%/*}" ;; esac
    fi
    shift 2
done
[ ! -d "$LINKS" ] || rmdir --ignore-fail-on-non-empty "$LINKS"
[ -z "$units$socket" ] || systemctl daemon-reload
if [ -n "$socket" ]; then
    systemctl enable --quiet "${WORKER_SOCKET##*/}"
    [ -z "$port" ] || systemctl stop "${WORKER_SOCKET##*/}"
    systemctl start "${WORKER_SOCKET##*/}"
fi
