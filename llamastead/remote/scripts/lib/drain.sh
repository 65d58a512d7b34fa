# Functions that let a server finish its requests.
# Uses: leases router units
# Takes: drain_seconds

# Whether the server at $1, with the key file $2, has a request in flight. $3 is any members.
is_busy() (
    port=${1##*:}
    port=$(printf %04X "${port%%/*}")
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null |
        grep -qE "^ *[0-9]+: [0-9A-F]+:$port [0-9A-F:]+ 01 " || exit 1
    # Clients keep idle connections too. Where /slots is off or slow to answer, those count.
    # shellcheck disable=SC2086
    [ -z "$3" ] || { any_member_busy "$1" "$2" $3; exit; }
    slots=$(ask_with_key "$2" -m 2 --fail "$1/slots") || exit 0
    case $slots in *'"is_processing":true'*) ;; *) exit 1 ;; esac
)

# drain NAME: waits up to $drain_seconds for its requests. Fails if the run is gone by then.
drain() {
    undo_record "$1"
    [ -n "$previous" ] && [ "$(property "$1" ActiveState)" = active ] || return 0
    url=$(cat "$previous/url") key_file=$KEYS/$1.key
    [ ! -e "$key_file.previous" ] || key_file=$key_file.previous
    [ "$(health "$url" "$key_file" 2)" = 200 ] || return 0
    end=$(($(uptime_seconds) + drain_seconds))
    while is_busy "$url" "$key_file" "$(cat "$previous/members" 2>/dev/null)"; do
        lease_is_held || return 1
        [ "$(uptime_seconds)" -lt "$end" ] || { section "cut $1" && return 0; }
        sleep 0.1
    done
}
