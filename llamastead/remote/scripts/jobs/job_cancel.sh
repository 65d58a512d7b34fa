# Ends the running jobs of one $kind, except those named in "$@". The others would wait for them.
# Takes: kind
for folder in "$RUN/jobs/$kind"-*; do
    case " $* " in *" ${folder##*/} "*) continue ;; esac
    # While its flock is held, the recorded id is still the job's own.
    if [ -s "$folder/pid" ] && ! flock --shared --nonblock "$folder/lock" true; then
        kill -s TERM -- "-$(cat "$folder/pid")"
    fi
done
exit 0
