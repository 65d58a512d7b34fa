# A trial is a program that bench or tune runs beside the units, one at a time. Its processes hold
# $TRIAL/lock, so that is free only when their memory is.
end_trial() {
    [ -e "$TRIAL/lock" ] || return 0
    flock --nonblock "$TRIAL/lock" true || kill -s KILL -- "-$(cat "$TRIAL/pid")"
    flock --wait 60 "$TRIAL/lock" true && rm -rf "$TRIAL"
} 2>/dev/null
