# For $seconds, has the gateway prefer other hosts to the servers whose marks are "$@". 0 ends that.
# Takes: seconds
[ -d "$GATEWAY_RUN" ] || exit 0
for mark in "$@"; do
    if [ "$seconds" = 0 ]; then
        rm -f "$mark"
    else
        echo "$(($(date +%s) + seconds))" | put "$mark" 644
    fi
done
