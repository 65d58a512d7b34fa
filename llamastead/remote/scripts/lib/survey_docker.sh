# The part of the survey that facts/docker.py parses.
# Uses: confinement

survey_docker() {
    section docker-traits
    systemctl show docker.service -p LoadState,ActiveState
    { [ -e /snap/bin/docker ] || grep -qs podman /usr/bin/docker; } && echo other-engine
    command -v nvidia-container-runtime >/dev/null && echo toolkit
    [ -f "$DOCKER_SETTINGS" ] && section docker-settings && cat "$DOCKER_SETTINGS"
    section docker-compose
    if docker compose version >/dev/null; then
        echo docker compose
    elif command -v docker-compose >/dev/null; then
        echo docker-compose
    fi
    # Asking a stopped engine would start it.
    systemctl is-active --quiet docker.service || return 0
    section docker-runtimes; docker info --format '{{range $name, $_ := .Runtimes}}{{$name}} {{end}}'
    section docker-images; docker image ls --format '{{.Repository}}:{{.Tag}}' llamastead
    section docker-containers
    docker ps --all --filter name=^llama- --format '{{.Names}} {{.Label "llamastead.server"}}'
    section docker-limits; engine_limits
}
