# Functions for a Proxmox node or an LXC host.
on_proxmox() { command -v pveversion >/dev/null; }

lxc_folder() { lxc-config lxc.lxcpath 2>/dev/null || echo /var/lib/lxc; }

config_of() {
    if ! on_proxmox; then
        echo "$(lxc_folder)/$1/config"
    elif [ -e "/etc/pve/qemu-server/$1.conf" ]; then
        echo "/etc/pve/qemu-server/$1.conf"
    else
        echo "/etc/pve/lxc/$1.conf"
    fi
}

init_of() { lxc-info -n "$1" -p -H 2>/dev/null | grep -x '[0-9][0-9]*'; }

# make_nodes_for ID [WORD...]: Proxmox fails on a device that is missing, and they come on first use.
make_nodes_for() {
    { cat "$(config_of "$1")" && echo "$*"; } | grep -q /dev/nvidia || return 0
    wake_cards
    nvidia-modprobe -m >/dev/null 2>&1 || true
}

# Off the cluster's file system, which has no modes and may be what fails.
back_up() (
    umask 077
    mkdir -p "$GUESTS/$1" && cat "$2" >"$GUESTS/$1/$(date -u +%Y%m%dT%H%M%S.%NZ).conf"
)
