# Functions that change which generation a server runs.
# From just before a server is touched until it is settled, $SWITCHES/NAME says how to undo that.
# Uses: idle
# Sets: previous serving at_boot invocation request expect locked members

property() { systemctl show "llama-$1.service" --value -p "$2" 2>/dev/null; }

generation_of() { dirname "$(readlink "$LAUNCHERS/llama-$1")"; }

switching() { ls "$SWITCHES" 2>/dev/null | sed -n 's/\.undo$//p'; }

# Earlier releases kept a generation's last use as its folder's date, which any write would lose.
keep_date() {
    [ -e "$1/used" ] || [ -e "$1/untried" ] || { date=$(stat -c %Y "$1") && echo "$date" >"$1/used"; }
}

# use_generation NAME FOLDER: the launcher and the unit. What runs goes on running, unless its
# socket or proxy changes: those cannot be exchanged under it.
use_generation() {
    if changes_socket "$1" "$2"; then
        if [ -e "$UNITS/llama-$1.service" ]; then
            end_server stop "$1" && systemctl disable --quiet --no-reload "llama-$1.service" || return
        fi
        remove_socket "$1" || return
        if [ -s "$2/socket" ]; then
            put "$UNITS/$(idle_unit "$1").service" 644 <"$2/proxy" &&
                put "$UNITS/$(idle_unit "$1").socket" 644 <"$2/socket" || return
        fi
        systemctl daemon-reload
    fi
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
    if [ -e "$UNITS/llama-$1.service" ]; then
        end_server stop "$1" && systemctl disable --quiet "llama-$1.service" || return
    elif ! has_socket "$1"; then
        return 0
    fi
    remove_socket "$1" && rm -f "$UNITS/llama-$1.service" && systemctl daemon-reload
}

# end_server stop|restart NAME. With a request in flight, llama-server needs a second signal to end.
# If it hangs even so, the unit's TimeoutStopSec kills it.
end_server() (
    pid=$(server_pid "$2") verb=$1 in_docker=
    [ "$pid" = "$(property "$2" MainPID)" ] || verb=stop in_docker=yes
    # Its socket closes first, or a client could start it again halfway through.
    socket=
    [ ! -e "$UNITS/$(idle_unit "$2").socket" ] || verb=stop socket=$(idle_unit "$2").socket
    systemctl "$verb" ${socket:+"$socket"} "llama-$2.service" 7>&- &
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

# Sets what operations/switch.py noted of a server before its switch.
undo_record() {
    previous='' serving='' at_boot='' invocation='' request='' expect='' locked=0 members=''
    # shellcheck disable=SC1090
    [ ! -f "$SWITCHES/$1.undo" ] || . "$SWITCHES/$1.undo"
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

# remove_units PATH...: of ours that are not a server's. A template goes with all of its instances.
remove_units() {
    for unit in "$@"; do
        [ -e "$unit" ] || continue
        name=${unit##*/}
        case $name in
            *@.*) systemctl stop "${name%@*}@*.${name##*.}" ;;
            *) systemctl disable --now --quiet "$name" ;;
        esac
        rm "$unit"
        systemctl daemon-reload
    done
}
