# Functions that change which generation a server runs.
# From just before a server is touched until it is settled, $SWITCHES/NAME says how to undo that.

property() { systemctl show "llama-$1.service" --value -p "$2" 2>/dev/null; }

generation_of() { dirname "$(readlink "$LAUNCHERS/llama-$1")"; }

switching() { ls "$SWITCHES" 2>/dev/null | sed -n 's/\.undo$//p'; }

# Earlier releases kept a generation's last use as its folder's date, which any write would lose.
keep_date() {
    [ -e "$1/used" ] || [ -e "$1/untried" ] || { date=$(stat -c %Y "$1") && echo "$date" >"$1/used"; }
}

# use_generation NAME FOLDER: the launcher and the unit. What runs goes on running.
use_generation() {
    ln -sfn "$2/launch" "$LAUNCHERS/.new" && mv -fT "$LAUNCHERS/.new" "$LAUNCHERS/llama-$1" || return
    if [ -s "$2/compose.yaml" ]; then
        mkdir -p "$COMPOSE" && ln -sfn "$2" "$COMPOSE/.new" &&
            mv -fT "$COMPOSE/.new" "$COMPOSE/$1" || return
    else
        rm -f "$COMPOSE/$1"
    fi
    if [ -s "$2/unit" ] && ! cmp -s "$2/unit" "$UNITS/llama-$1.service"; then
        put "$UNITS/llama-$1.service" 644 <"$2/unit" || return
        # In Docker, another unit wants it.
        if grep -q 'docker\.service' "$2/unit" || [ -L "$UNITS/docker.service.wants/llama-$1.service" ]; then
            [ ! -L "$UNITS/multi-user.target.wants/llama-$1.service" ] ||
                systemctl reenable --quiet --no-reload "llama-$1.service"
        fi
        systemctl daemon-reload
    elif [ -s "$2/unit" ] && [ "$(property "$1" NeedDaemonReload)" != no ]; then
        systemctl daemon-reload
    fi
}

remove_unit() {
    [ -e "$UNITS/llama-$1.service" ] || return 0
    end_server stop "$1" && systemctl disable --quiet "llama-$1.service" &&
        rm "$UNITS/llama-$1.service" && systemctl daemon-reload
}

# end_server stop|restart NAME. With a request in flight, llama-server needs a second signal to end.
# If it hangs even so, the unit's TimeoutStopSec kills it.
end_server() (
    pid=$(server_pid "$2") verb=$1 in_docker=
    [ "$pid" = "$(property "$2" MainPID)" ] || verb=stop in_docker=yes
    systemctl "$verb" "llama-$2.service" 7>&- &
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        [ -d "/proc/${pid:-0}" ] || break
        sleep 0.05
    done
    [ ! -d "/proc/${pid:-0}" ] || kill -s TERM "$pid" 2>/dev/null || true
    wait $! || exit
    # By now the unit may be one that knows nothing of a container.
    [ -z "$in_docker" ] || docker ps --all --quiet --filter "label=llamastead.server=$2" |
        xargs -r docker rm --force >/dev/null 2>&1 || true
    [ "$verb" = "$1" ] || systemctl start "llama-$2.service" 7>&- || exit
    [ "$1" != stop ] || systemctl reset-failed "llama-$2.service" 2>/dev/null || true
)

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

# Sets what operations/switch.py noted of a server before its switch.
# shellcheck disable=SC2034
undo_record() {
    previous='' serving='' at_boot='' invocation='' request='' expect='' locked=0 members=''
    # shellcheck disable=SC1090
    [ ! -f "$SWITCHES/$1.undo" ] || . "$SWITCHES/$1.undo"
}

# A new key stays whatever else goes back, so a process that has the old one must end.
is_untouched() {
    [ ! -e "$KEYS/$1.key.previous" ] || cmp -s "$KEYS/$1.key.previous" "$KEYS/$1.key" || return
    [ -n "$serving" ] && [ "$(property "$1" ActiveState)" = active ] &&
        [ "$(property "$1" InvocationID)" = "$invocation" ]
}

# go_back NAME...: each is as before its switch, or stopped if it did not serve then. Prints those.
# One whose files cannot be put back goes on as it is, and keeps its record for the next try.
go_back() {
    restored='' status=0
    end_trial
    for name in "$@"; do
        undo_record "$name"
        if [ -z "$previous" ] || use_generation "$name" "$previous" >&2; then
            restored="$restored $name"
        else
            status=1
        fi
    done
    # All stop first: one may have the port or the memory that another needs back.
    for name in $restored; do
        undo_record "$name"
        [ ! -e "$UNITS/llama-$name.service" ] || is_untouched "$name" || end_server stop "$name"
    done
    for name in $restored; do
        undo_record "$name"
        rm -f "$KEYS/$name.key.previous"
        # Unlike a key, a new value may be what has failed.
        [ ! -e "$KEYS/$name.env.previous" ] || mv -f "$KEYS/$name.env.previous" "$KEYS/$name.env"
        if [ -n "$previous" ] && [ ! -s "$previous/unit" ]; then
            remove_unit "$name"
        elif [ -e "$UNITS/llama-$name.service" ]; then
            if [ -n "$serving" ] && ! is_untouched "$name"; then
                systemctl start "llama-$name.service" 7>&- && rm -f "$STATE/servers/$name/restart"
            fi
            [ -n "$at_boot" ] && verb=enable || verb=disable
            systemctl "$verb" --quiet "llama-$name.service"
        fi
        rm -f "$SWITCHES/$name.undo"
        echo "$name"
    done
    return "$status"
}

# Its model, its build and any drop-ins of the user's stay. With a record of its removal, so does
# all that a rollback needs.
retire() {
    state=$STATE/servers/$1
    remove_unit "$1" || return
    for kind in key env; do
        [ ! -e "$KEYS/$1.$kind" ] || [ ! -d "$state" ] || mv -f "$KEYS/$1.$kind" "$state/removed.$kind"
        rm -f "$KEYS/$1.$kind"
    done
    rm -f "$KEYS/$1.key.previous" "$KEYS/$1.env.previous" "$state/hold.json" "$state/proof.json" "$state/stalls" "$state/restart" \
        "$COMPOSE/$1" "$SWITCHES/$1.undo" "$LAUNCHERS/llama-$1" || return
    # The generations go last: they are what marks the server as ours.
    [ -e "$state/removal.json" ] || rm -rf "$state" "${GENERATIONS:?}/$1"
}
