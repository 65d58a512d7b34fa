# Functions for a swap group. Its unit runs llama.cpp's router, and a child of that holds a model.
# Sets: member_status member_limits member_locked

# member_pid ROUTER_PID MEMBER
member_pid() (
    for file in $(grep -lE "^PPid:[[:space:]]+$1\$" /proc/[0-9]*/status); do
        tr '\0' '\n' <"${file%/*}/cmdline" | grep -x -A1 -e --alias | grep -qxF -- "$2" &&
            basename "${file%/*}" && exit
    done
) 2>/dev/null

# watch_member GROUP MEMBER COMMAND...: runs a command that asks the member. Sets member_status and
# member_limits to its process's, and member_locked to the most KiB that it had locked.
# They are read meanwhile, since a client may swap it out the moment that it has answered.
watch_member() {
    router=$(server_pid "$1") watched=$2 member_status='' member_limits='' member_locked=0
    shift 2
    "$@" &
    asking=$!
    while :; do
        kill -s 0 "$asking" 2>/dev/null || asking=
        child=/proc/$(member_pid "$router" "$watched" || echo 0)
        seen=$(cat "$child/status" 2>/dev/null)
        kib=$(echo "$seen" | awk '/^VmLck:/ { print $2 }')
        if [ "${kib:--1}" -ge "$member_locked" ] && limits=$(cat "$child/limits" 2>/dev/null); then
            member_status=$seen member_limits=$limits member_locked=$kib
        fi
        [ -n "$asking" ] || return 0
        sleep 0.2
    done
}

# member_log MEMBER [whole]: from the router's log, the member's last load; or its last whole one.
member_log() {
    awk -v start="spawning server instance with name=$1 on port " -v whole="${2:-}" '
        # Another member may get the port that this one had.
        /spawning server instance with name=/ && sprintf("[%5d] ", $NF) == tag { tag = "" }
        index($0, start) { tag = sprintf("[%5d] ", $NF); n++ }
        tag != "" && (at = index($0, tag)) {
            lines[n, ++count[n]] = substr($0, at + length(tag))
            if (/listening on http/) { tag = ""; done = n }
        }
        END {
            if (whole) n = done
            for (i = 1; i <= count[n]; i++) print lines[n, i]
        }'
}

# any_member_busy URL KEY_FILE MEMBER...: it loads none to find out.
any_member_busy() (
    url=$1 key=$2
    shift 2
    # Twice: between two models, a request waits while neither is loaded.
    for pause in 0 0.3; do
        sleep "$pause"
        for member in "$@"; do
            case $(ask_with_key "$key" -m 2 -w ' %{http_code}' "$url/slots?model=$member&autoload=false") in
                *'"is_processing":true'*) exit 0 ;;
                *' 200' | *' 400') ;; # idle, or not loaded
                *) exit 0 ;;
            esac
        done
    done
    exit 1
)
