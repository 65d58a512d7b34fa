# Runs $launcher, which starts llama-fit-params, on $model.
# For a model that is not here, "$@" is each file's name, header's length and size, and the
# headers come on descriptor 3.
# Takes: launcher model on_nvidia
set -e
if [ $# != 0 ]; then
    folder=$(mktemp -d /var/tmp/llamastead.XXXXXX)
    trap 'rm -rf "$folder"' EXIT
    chmod 755 "$folder"
    model=$folder/$1 at=0
    base64 -d <&3 >"$folder/.headers"
    while [ $# != 0 ]; do
        tail -c "+$((at + 1))" "$folder/.headers" | head -c "$2" >"$folder/$1"
        truncate -s "$3" "$folder/$1"
        at=$((at + $2))
        shift 3
    done
fi
[ -z "$on_nvidia" ] || wake_cards
# A launcher's variables may be secret, so it is on no command line.
printf %s "$launcher" |
    run_as "$SERVICE_USER" env HOME=/nonexistent timeout 120 sh -s -- --model "$model" 2>/dev/null
