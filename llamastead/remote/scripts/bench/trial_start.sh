# Has the script $watch run $launcher, in a session of its own.
# Uses: trials
# Takes: name launcher watch on_nvidia modeset
set -e
end_trial
install -d -m 750 -g "$SERVICE_USER" "$TRIAL"
install -d -o "$SERVICE_USER" -g "$SERVICE_USER" "$CACHE/servers/$name"
printf %s "$launcher" | put "$TRIAL/launch" 640 "$SERVICE_USER"
printf '%s\n' "$watch" | put "$TRIAL/watch" 600
[ -z "$on_nvidia" ] || wake_cards
[ -z "$on_nvidia" ] || [ -z "$modeset" ] || nvidia-modprobe -m >/dev/null 2>&1 || true
exec 9>"$TRIAL/lock"
flock 9
setsid --fork sh "$TRIAL/watch" >"$TRIAL/out" 2>"$TRIAL/log"
exec 9>&-
until [ -s "$TRIAL/pid" ] || flock --nonblock "$TRIAL/lock" true; do sleep 0.05; done
