# Starts $text in a session of its own, unless the job already runs. Its lock says whether it does.
set -e
mkdir -p "$LOGS" "$RUN/jobs/$job"
chmod 700 "$RUN/jobs"
cd "$RUN/jobs/$job"
exec 9>lock
flock --wait 1 9 || exit 0
rm -f status pid
printf '%s\n' "$text" >script
: >"$LOGS/$job.log"
# The job's own children do not get the lock: a daemon among them would hold it for ever.
# $secrets sets more of its variables, through a pipe, so that they are in no file.
printf '%s\n' "$secrets" | setsid --fork sh -c \
    'echo $$ >pid; sh -c "eval \"\$(cat)\"; . ./script" 9>&-; echo $? >status' \
    >>"$LOGS/$job.log" 2>&1
