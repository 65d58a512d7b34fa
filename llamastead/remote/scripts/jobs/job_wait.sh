# Waits up to $seconds for the job to end, and shows how far it is.
# Takes: job seconds growing
if [ -e "$RUN/jobs/$job/lock" ] && ! flock --shared --wait "$seconds" "$RUN/jobs/$job/lock" true; then
    section running
    tail -c 2000 "$LOGS/$job.log"
    section size
    stat -c %s -- "$growing" 2>/dev/null
    section transfer
    find "$RUN/fetch/progress" -mmin -0.1 -exec cat {} + 2>/dev/null
    exit 0
fi
section status
cat "$RUN/jobs/$job/status" 2>/dev/null
section log
tail -c 200000 "$LOGS/$job.log" 2>/dev/null
exit 0
