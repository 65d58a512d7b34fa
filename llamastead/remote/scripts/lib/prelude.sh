# Comes before every script, after the variables from layout.py and the script's own.
# remote/shell.py sets $boundary and $lease. A job, or a script that systemd runs, has neither.
# Optional: boundary
# Inherits: lease
set -u
umask 022
cd /
# /tmp is often a small tmpfs, and may be full.
export LC_ALL=C TMPDIR=/var/tmp
unset LANGUAGE
export PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH"
# WSL has Windows' nvidia-smi here, off sudo's path. One from a package would not work there.
[ ! -d /usr/lib/wsl/lib ] || PATH="/usr/lib/wsl/lib:$PATH"

# Root's own Docker context may be another machine.
export DOCKER_HOST="$DOCKER_SOCKET"

section() { printf '\n%s %s\n' "$boundary" "$*"; }

digest() { sha256sum | cut -c1-64; }

# Changes whenever the file's content may have: ctime cannot be set back.
stamp() { stat -L -c '%s %.9Y %.9Z %i' -- "$1"; }

verified_record() { printf '%s/verified/%s' "$STATE" "$(printf %s "$1" | digest)"; }

manifest() { find "$1" -mindepth 1 ! -name manifest -printf '%P %y %m %T@ %l\n' | sort; }

build_is_whole() { [ -f "$1/manifest" ] && manifest "$1" | cmp -s - "$1/manifest"; }

# put PATH MODE [GROUP]: standard input becomes the file, whole or not at all.
put() {
    (umask 077 && rm -f -- "$1.new" && cat >"$1.new") &&
        chgrp "${3:-root}" "$1.new" && chmod "$2" "$1.new" && sync "$1.new" &&
        mv -fT -- "$1.new" "$1"
}

# run_as ACCOUNT COMMAND...: with none of root's environment but what finds networks and libraries.
# It is pruned here, since a proxy's password must not be on env's command line.
run_as() (
    account=$1
    shift
    for variable in $(env | sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/\1/p'); do
        case $variable in
            *_proxy | *_PROXY | *_CA_BUNDLE | SSL_CERT_* | GIT_SSL_CAINFO) ;;
            PATH | LC_ALL | TMPDIR | LD_LIBRARY_PATH | account) ;;
            *) unset "$variable" ;;
        esac
    done
    exec setpriv --reuid "$account" --regid "$(id -g "$account")" --init-groups --no-new-privs "$@"
)

# The server is on this host, so a proxy must not be asked, nor a certificate's name be checked.
ask() { curl -q --silent --globoff --insecure --noproxy '*' "$@"; }

# ask_with_key KEY_FILE OPTION...: the key goes by standard input, never on curl's command line.
ask_with_key() (
    file=$1
    shift
    sed -n '1s/^/Authorization: Bearer /p' "$file" 2>/dev/null | ask -H @- "$@"
)

# health URL KEY_FILE SECONDS: the status. Under an --api-prefix, even this needs the key.
health() { ask_with_key "$2" -m "$3" -o /dev/null -w '%{http_code}' "$1/health"; }

# Asking for a device node makes it. An unprivileged, hardened server cannot do that itself.
wake_cards() {
    nvidia-smi -L >/dev/null 2>&1 || true
    nvidia-modprobe -c0 -u >/dev/null 2>&1 || true
}

# The llama-server behind a server's unit. In Docker, the unit's own process is Compose.
server_pid() (
    pid=$(systemctl show "llama-$1.service" --value -p MainPID)
    case $(cat "/proc/${pid:-0}/comm") in
        docker*) docker inspect --type container --format '{{.State.Pid}}' "llama-$1" || echo 0 ;;
        *) echo "${pid:-0}" ;;
    esac
) 2>/dev/null

# remove_images [=BUILD]: ours, of that build or of any. One that a container uses stays.
remove_images() {
    systemctl is-active --quiet docker.service 2>/dev/null || return 0
    docker image ls --filter "label=llamastead.build${1:-}" --format '{{.Repository}}:{{.Tag}}' \
        llamastead | xargs -r docker image rm >/dev/null 2>&1 || true
}

# A run that has the host to itself sets $lease. Once another has taken over, it may do no more.
has_lease() {
    [ -z "${lease:-}" ] || ! read -r holder _ 2>/dev/null <"$LEASE" || [ "$holder" = "$lease" ]
}
check_lease() { has_lease || { section lease-lost; exit 1; }; }
check_lease
