# What confines this host, if it is a container. facts/guest.py parses it.
survey_confinement() {
    section kernel; uname -r
    section container
    if command -v systemd-detect-virt >/dev/null; then
        kind=$(systemd-detect-virt --container)
    elif [ -e /.dockerenv ] || [ -e /run/.containerenv ]; then
        kind=docker
    fi
    echo "${kind:-}"
    section init-limits; cat /proc/1/limits
    section init-status; cat /proc/1/status
    section uid-map; cat /proc/self/uid_map
    case ${kind:-} in lxc*) ;; *) return 0 ;; esac

    section root-disk; findmnt --noheadings --output SOURCE /
    section addresses; hostname -I
    section guest-traits
    # LXC mounts the first for nesting. Without its own profile, what counts is the attempt.
    [ -d /dev/.lxc/proc ] || unshare --mount --pid --fork --mount-proc=/mnt true || echo no-nesting
    grep -q '/libcuda\.so' /proc/self/mountinfo && echo injected
    section nvidia-nodes
    for node in /dev/nvidia*; do
        [ -c "$node" ] || continue
        said=$(sh -c ': <>"$1"' sh "$node" 2>&1)
        case $said in *"not permitted"*) said=denied ;; *) said= ;; esac
        echo "$node $(stat -c '%a %G' "$node") $said"
    done
}

# runc is containerd's child, and so has its limits. Docker may run a containerd of its own.
engine_limits() {
    for service in containerd docker; do
        cat "/proc/$(systemctl show --value -p MainPID "$service.service")/limits" && break
    done 2>/dev/null
}
