# Has the engine running, with $settings in daemon.json if given and the runtime $runtime if named.
# It is reloaded and never restarted, so no container stops.
# Takes: settings start runtime
set -e
file=$(readlink -m "$DOCKER_SETTINGS")
before=$DOCKER_SETTINGS.before-llamastead
if [ -n "$settings" ]; then
    mkdir -p "${file%/*}"
    rm -f "$before"
    [ ! -e "$file" ] || cp -p "$file" "$before"
    printf %s "$settings" | put "$file" "$(stat -c %a "$file" 2>/dev/null || echo 644)"
fi
[ -n "$start" ] || exit 0

has_runtime() {
    for _ in $(seq 50); do
        docker info --format '{{range $name, $_ := .Runtimes}}{{$name}} {{end}}' |
            grep -qw -- "$runtime" && return
        sleep 0.2
    done
    return 1
}

if ! { systemctl start docker.service &&
    { [ -z "$runtime" ] || { systemctl reload docker.service && has_runtime; }; }; }; then
    journalctl -q -o cat -n 30 -u docker.service | grep -iE 'error|fail|unable' | tail -n 4
    # What it cannot load now would stop its next start.
    if [ -n "$settings" ]; then
        if [ -e "$before" ]; then mv -f "$before" "$file"; else rm -f "$file"; fi
    fi
    exit 1
fi
