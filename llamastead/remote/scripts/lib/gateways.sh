# Functions for the gateway. $GATEWAY has its generations, and the link "current" to one of them.
# Sets: gateway_unit

gateway_unit=${GATEWAY_UNIT##*/}

gateway_health() { ask -m "$1" "$(cat "$GATEWAY/current/url")/health"; }

gateway_workers() {
    master=$(systemctl show --value -p MainPID "$gateway_unit")
    [ "${master:-0}" = 0 ] || grep -lsx "PPid:.$master" /proc/[0-9]*/status | cut -d/ -f3
}

# outlast PID...: in a reload, the old workers still take connections for a moment beside the new.
outlast() {
    for _ in $(seq 100); do
        while [ $# != 0 ] && { ! grep -qas nginx: "/proc/$1/cmdline" || grep -qas 'shutting down' "/proc/$1/cmdline"; }; do
            shift
        done
        [ $# != 0 ] || return 0
        sleep 0.1
    done
}

# use_gateway GENERATION: fails unless it then answers. A reload lets every stream finish.
use_gateway() {
    verb=reload-or-restart
    # A reload cannot move a port to another address, and would silently keep the old config.
    cmp -s "$GATEWAY/$1/address" "$GATEWAY/current/address" || verb=restart
    [ "$(gateway_health 2 | grep -c generation)" != 0 ] || verb=restart
    ln -sfn "$1" "$GATEWAY/.new" && mv -fT "$GATEWAY/.new" "$GATEWAY/current" || return
    if ! cmp -s "$GATEWAY/$1/unit" "$GATEWAY_UNIT"; then
        put "$GATEWAY_UNIT" 644 <"$GATEWAY/$1/unit" || return
    fi
    [ "$(systemctl show --value -p NeedDaemonReload "$gateway_unit")" = no ] || systemctl daemon-reload
    systemctl is-enabled --quiet "$gateway_unit" || systemctl enable --quiet "$gateway_unit" || return
    old_workers=$(gateway_workers)
    systemctl "$verb" "$gateway_unit" 7>&- || return
    for _ in $(seq 100); do
        # shellcheck disable=SC2086
        ! gateway_health 2 | grep -qF "\"$1\"" || { outlast $old_workers; return 0; }
        sleep 0.1
    done
    return 1
}

# put_secret NAME: standard input becomes that file. nginx reads a certificate as root.
put_secret() {
    case $1 in
        client.key | tls-* | self-signed.*) put "$GATEWAY_KEYS/$1" 600 ;;
        *) put "$GATEWAY_KEYS/$1" 640 "$GATEWAY_USER" ;;
    esac
}

# put_secrets NAME CONTENT...: what was proven with the old ones no longer counts.
put_secrets() {
    [ ! -e "$GATEWAY/proven" ] || sed -i '/^access$/d' "$GATEWAY/proven"
    while [ $# != 0 ]; do
        [ ! -e "$GATEWAY/proven" ] || sed -i "/^${1%.key} /d" "$GATEWAY/proven"
        printf %s "$2" | put_secret "$1" || return
        shift 2
    done
}

remove_gateway() {
    if [ -e "$GATEWAY_UNIT" ]; then
        systemctl disable --now --quiet "$gateway_unit" && rm "$GATEWAY_UNIT" &&
            systemctl daemon-reload || return
    fi
    rm -rf "$GATEWAY_KEYS" "$GATEWAY_RUN" "$GATEWAY"
}
