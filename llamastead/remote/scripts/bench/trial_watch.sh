# Runs the trial with "$@", as a unit would, and ends it when the run that has $token is gone.
# Uses: leases
# Takes: name mlock token
echo $$ >"$TRIAL/pid"
{
    # If memory runs out, it must not be a running server that dies.
    echo 1000 >/proc/self/oom_score_adj
    prlimit --pid $$ --memlock=unlimited
} 2>/dev/null
rights=
[ -z "$mlock" ] || ! setpriv --inh-caps +ipc_lock --ambient-caps +ipc_lock true 2>/dev/null ||
    rights="--inh-caps +ipc_lock --ambient-caps +ipc_lock"
home=$CACHE/servers/$name
{
    # shellcheck disable=SC2086
    run_as "$SERVICE_USER" $rights env -C "$home" HOME="$home" sh "$TRIAL/launch" "$@"
    echo $? >"$TRIAL/status"
    kill -s KILL -- -$$
} &
while lease_is_held && [ "$holder" = "$token" ]; do sleep 2; done
kill -s KILL -- -$$
