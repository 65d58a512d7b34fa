# Sends each of "$@" to $url at once, and shows when its first token came, and its last.
# With $sampled, it reads the cards meanwhile.
# Uses: cards
# Takes: url key_file seconds unit sampled
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
now() { date +%s.%N; }

request() {
    echo "began $(now)"
    printf %s "$1" | ask_with_key "$key_file" -m "$seconds" --no-buffer \
        -H 'Content-Type: application/json' --data-binary @/dev/fd/4 "$url" 4<&0 | {
        while IFS= read -r line || [ -n "$line" ]; do
            case $line in data:*) echo "first $(now)" && break ;; esac
            printf '%.2000s\n' "$line"
            line=
        done
        { printf '%s\n' "$line"; cat; } | tail -n 4 | cut -c1-4000
    }
    echo "ended $(now)"
}

asking='' number=0
for body in "$@"; do
    number=$((number + 1))
    request "$body" >"$folder/$number" &
    asking="$asking $!"
done
if [ -n "$sampled" ]; then
    while [ ! -e "$folder/done" ] && [ -d "$folder" ]; do
        figures=$(card_figures)
        section "cards $(now)"; echo "$figures"
        sleep 0.3
    done &
fi
# shellcheck disable=SC2086
wait $asking
touch "$folder/done"
wait
for number in $(seq "$number"); do section "request $number"; cat "$folder/$number"; done

# Of its process, and of those below it: a router's or a trial's.
section memory
pid=$([ -n "$unit" ] && server_pid "$unit" || cat "$TRIAL/pid")
grep -slE "^(Pid|PPid|NSsid):[[:space:]]+$pid\$" /proc/[0-9]*/status | xargs -r grep -sh '^VmRSS:' |
    awk '{ kib += $2 } END { print kib }'
exit 0
