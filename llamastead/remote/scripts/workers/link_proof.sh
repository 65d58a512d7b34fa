# Tries the ways to a worker that must be closed. "$@" is pairs of a folder and the address for it.
# Uses: links
# shellcheck disable=SC2016
dial() { run_as nobody timeout 3 bash -c 'exec 3<>"/dev/tcp/$0/$1" && echo open && head -c 100 <&3' "$@"; }
while [ $# != 0 ]; do
    host=$(sed -n 's/^HostName //p' "$LINKS/$1/config") port=$(sed -n 's/^Port //p' "$LINKS/$1/config")
    section "as-another-user $1"; dial "$2" "$LINK_PORT" 2>/dev/null
    section "without-key $1"; ask_worker "$1" -o PubkeyAuthentication=no worker check 0
    section "all-reduce $1"; echo "$((port + 1000))"; dial "$host" "$((port + 1000))" 2>/dev/null
    shift 2
done
exit 0
