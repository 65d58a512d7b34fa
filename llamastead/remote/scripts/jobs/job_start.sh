# Starts $text in a session of its own, unless the job already runs. Its lock says whether it does.
# Takes: job text secrets gentle
set -e
mkdir -p "$LOGS" "$RUN/jobs/$job"
chmod 700 "$RUN/jobs"
cd "$RUN/jobs/$job"
exec 9>lock
flock --wait 1 9 || exit 0
rm -f status pid

# One that is idle, or a worker, may be asked at any moment. A process may also have no unit of ours.
has_servers() {
    grep -qsxE 'llama-server|(ggml-)?rpc-server' /proc/[0-9]*/comm ||
        systemctl list-units --no-legend --state=active,activating 'llama-*.service' \
            'llamastead-idle-*.socket' "${WORKER_SOCKET##*/}" 2>/dev/null | grep -q .
}
has_servers || gentle=

printf '%s\n' "$text" >script
# shellcheck disable=SC2016
echo "${gentle:+echo 19 2>/dev/null >/proc/self/autogroup;}" 'eval "$(cat)"; . ./script' >start
: >"$LOGS/$job.log"

# A $gentle job gives way to the servers. Between control groups nice counts for nothing, so it gets
# a group beside theirs; and without those, the kernel weighs whole sessions (autogroup).
set --
if [ -n "$gentle" ]; then
    set -- systemd-run --quiet --scope --collect --slice=system.slice -p CPUWeight=1 -p IOWeight=1
    "$@" true 2>/dev/null || set --
    set -- "$@" nice -n 19 ionice -t -c 2 -n 7
fi
# The job's own children do not get the flock: a daemon among them would hold it for ever.
# $secrets sets more of its variables, through a pipe, so that they are in no file.
printf '%s\n' "$secrets" | setsid --fork sh -c \
    'echo $$ >pid; "$@" sh ./start 9>&-; echo $? >status' sh "$@" \
    >>"$LOGS/$job.log" 2>&1
