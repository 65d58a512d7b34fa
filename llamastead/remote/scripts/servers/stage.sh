# Writes a generation beside the one in use, and has the binary judge its command line.
# "$@" is the files that it needs, its model first.
# For a swap group it runs once for each of $members, whose options are the words of $member_args.
# Uses: units variables
# Takes: name members member_args generation program launcher record unit compose compose_command
# Takes: socket proxy override url key secrets restores copies tls_cert tls_key on_nvidia modeset try_model
# Takes: workers
set -e
for file in "$@" "$program"; do
    [ -f "$file" ] || { section missing && printf '%s\n' "$file" && exit 0; }
done
[ -d "$generation" ] || { mkdir -p "$generation" && touch "$generation/untried"; }
keep_date "$generation"
mkdir -p "$STATE/servers/$name"
printf %s "$launcher" | with_variables >/dev/null && mode=750 record_mode=640 || mode=755 record_mode=644
printf %s "$record" | put "$generation/launch.json" "$record_mode" "$SERVICE_USER"
printf %s "$launcher" | put "$generation/launch" "$mode" "$SERVICE_USER"
# $copies is pairs of a file and its hash.
(
    eval "set -- $copies"
    while [ $# != 0 ]; do
        if [ ! -f "$COPIES/$2" ]; then
            run_as nobody test -r "$1" && mode=644 || mode=640
            mkdir -p "$COPIES" && put "$COPIES/copy" "$mode" "$SERVICE_USER" <"$1"
            [ "$(digest <"$COPIES/copy")" = "$2" ] || { echo "$1 has changed meanwhile"; exit 1; }
            mv "$COPIES/copy" "$COPIES/$2"
        fi
        shift 2
    done
)
# One that was removed comes back with its key, unless it is given another.
for kind in key env; do
    kept=$STATE/servers/$name/removed.$kind
    [ -z "$restores" ] || [ ! -e "$kept" ] || [ -e "$KEYS/$name.$kind" ] || cp -p "$kept" "$KEYS/$name.$kind"
done
[ -z "$secrets" ] || [ -e "$KEYS/$name.env" ] ||
    printf %s "$secrets" | put "$KEYS/$name.env" 640 "$SERVICE_USER"
if [ -n "$tls_key" ]; then
    public=$(openssl x509 -in "$tls_cert" -noout -pubkey 2>/dev/null) &&
        [ "$public" = "$(openssl pkey -in "$tls_key" -passin pass: -pubout 2>/dev/null)" ] ||
        { section unmatched-tls && exit 0; }
fi
printf %s "$unit" | put "$generation/unit" 644
[ -z "$compose" ] || printf %s "$compose" | put "$generation/compose.yaml" 644
[ -z "$socket" ] || printf %s "$socket" | put "$generation/socket" 644
[ -z "$proxy" ] || printf %s "$proxy" | put "$generation/proxy" 644
printf %s "$url" | put "$generation/url" 644
[ -z "$members" ] || printf %s "$members" | put "$generation/members" 644
[ -z "$workers" ] || printf %s "$workers" | put "$generation/workers" 644
# The check needs a key file that it can read. A changed key waits for the switch.
if [ -n "$key" ]; then
    [ -e "$KEYS/$name.key" ] || printf %s "$key" | put "$KEYS/$name.key" 640 "$SERVICE_USER"
    chown "root:$SERVICE_USER" "$KEYS/$name.key"
    chmod 640 "$KEYS/$name.key"
fi
[ -z "$on_nvidia" ] || wake_cards
[ -z "$on_nvidia" ] || [ -z "$modeset" ] || nvidia-modprobe -m >/dev/null 2>&1 || true

model=$1
eval "set -- $member_args"

# With --version last, it checks every option and loads nothing.
section check
run_as "$SERVICE_USER" env HOME=/nonexistent timeout 120 "$generation/launch" "$@" --version &&
    status=0 || status=$?
section status
echo "$status"

# And in its container, which has limits, devices and libraries of its own.
if [ -n "$compose" ] && [ "$status" = 0 ]; then
    install -d -o "$SERVICE_USER" -g "$SERVICE_USER" "$CACHE/servers/$name"
    section cdi
    [ -z "$on_nvidia" ] || nvidia-ctk cdi generate --output="$CDI_SPEC" || true
    section container
    [ -e "$override" ] || override=
    # shellcheck disable=SC2086
    timeout 240 $compose_command -f "$generation/compose.yaml" ${override:+-f "$override"} \
        run --rm -T server "$@" --version && section container-works
fi

# From here on, the cards are the running server's.
without_cards() {
    run_as "$SERVICE_USER" env HOME=/nonexistent CUDA_VISIBLE_DEVICES= GGML_DISABLE_VULKAN=1 \
        timeout 60 "$@"
}
section help
without_cards "$program" --help 2>/dev/null || true
# This tool reads the model's header as the server will, and loads no weights.
section model
[ -z "$try_model" ] || without_cards "${program%/*}/llama-fit-params" --model "$model" \
    --ctx-size 256 --fit-print on 2>&1 | grep -a 'unknown model architecture' || true
