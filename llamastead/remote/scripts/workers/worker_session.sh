# All that the worker's SSH server runs. The server's host asks for one of three things:
#   check GENERATION            whether that build is here, and runs
#   try GENERATION SERVER       whether it starts, with its cards
#   serve GENERATION SERVER CACHE SIZES
# Since the server names the generation, it and its workers switch and go back as one.
# Inherits: SSH_ORIGINAL_COMMAND SSH_CONNECTION
fail() { printf '%s\n' "$@" >&2 && exit 1; }
read -r verb generation server cache sizes <<END
${SSH_ORIGINAL_COMMAND:-}
END
echo "$verb $generation ${server:-x} ${cache:-0} ${sizes:-0}" |
    grep -qxE '(check|try|serve) [0-9a-f]+ [A-Za-z0-9][A-Za-z0-9_.-]* [0-9a-f]+ [0-9,]+' ||
    fail "it does not understand the request"
launcher=$WORKER/generations/$generation port=${SSH_CONNECTION##* }
[ -x "$launcher" ] || fail "it lacks the build that this server needs"
listens() { cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep -q ' 0A '; }
# systemd goes on without PrivateNetwork where it may not have it. The SSH port would show here.
! listens || fail "it has no network namespace of its own, so others could reach it"

export HOME="$WORKER_CACHE"
if [ "$verb" != check ]; then
    mkdir -p "$HOME/$server" && exec 9>"$HOME/$server/lock" || exit
    # The last process for this server has this lock until its memory is free.
    if [ "$verb" = try ]; then
        flock --nonblock 9 || verb=check
    else
        flock --wait 60 9 || fail "it is still busy for this server"
    fi
fi
if [ "$verb" = check ]; then
    said=$("$launcher" --help 2>&1) || fail "$said"
    exit 0
fi

export LLAMA_CACHE="/tmp/cache"
if [ "$verb" = serve ]; then
    LLAMA_CACHE=$HOME/$server/$cache
    find "$HOME/$server" -mindepth 1 -maxdepth 1 -type d ! -name "$cache" -exec rm -rf {} +
    # llama.cpp would take a file that was cut short for the whole tensor, and answer wrongly.
    find "$LLAMA_CACHE" -type f -printf '%s %p\n' 2>/dev/null | while read -r size file; do
        case ,$sizes, in *",$size,"*) ;; *) rm -f -- "$file" ;; esac
    done
fi
# It has none of SSH's descriptors, so the session ends with this script, and systemd then ends it.
(
    exec </dev/null >/dev/null 2>&1
    "$launcher" --host 127.0.0.1 --port "$port" 2>&1 | tee /tmp/log | systemd-cat -t llamastead-worker
) &
until listens; do
    kill -0 $! 2>/dev/null || fail "it does not start:" "$(grep -ai error /tmp/log || tail -n 3 /tmp/log)"
    sleep 0.01
done
[ "$verb" = serve ] || exit 0
socat -b 262144 -t 0.05 STDIO "TCP:127.0.0.1:$port,nodelay"
grep -aiE 'error|fail|abort' /tmp/log | tail -n 3 >&2
