# Waits up to $seconds for the trial to end, or for any $url to be healthy.
# Takes: seconds url key_file
if [ -n "$url" ]; then
    end=$(($(date +%s) + seconds))
    while ! flock --nonblock "$TRIAL/lock" true && [ "$(date +%s)" -lt "$end" ]; do
        [ "$(health "$url" "$key_file" 5)" = 200 ] && section healthy && exit 0
        sleep 0.2
    done
else
    flock --wait "$seconds" "$TRIAL/lock" true
fi
[ ! -e "$TRIAL/status" ] || { section status; cat "$TRIAL/status"; }
section out; tail -c 1000000 "$TRIAL/out"
section log; tail -n 400 "$TRIAL/log"
exit 0
