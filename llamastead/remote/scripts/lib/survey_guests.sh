# The part of the survey that facts/hypervisor.py parses.
# $guests has three lines for each guest in the settings: its id, its shared folder, and where it
# is to have that.
# Uses: hypervisor
# Takes: guests firmware

survey_guests() {
    if on_proxmox; then
        for file in /etc/pve/lxc/*.conf /etc/pve/qemu-server/*.conf; do
            case $file in */lxc/*) kind=guest ;; *) kind=vm ;; esac
            [ -f "$file" ] && section "$kind $(basename "$file" .conf)" && cat "$file"
        done
    elif command -v lxc-info >/dev/null; then
        for file in "$(lxc_folder)"/*/config; do
            [ -f "$file" ] && section "guest $(basename "${file%/*}")" && cat "$file"
        done
    fi
    [ -n "$guests" ] || return 0

    printf '%s\n' "$guests" | while read -r id && read -r folder && read -r target; do
        survey_guest </dev/null
    done
    on_proxmox || return 0
    for id in $(grep -l '^hostpci' /etc/pve/qemu-server/*.conf | sed 's|.*/||; s/\.conf$//'); do
        qm status "$id" | grep -qw stopped || section "running $id"
    done
    section cluster; cat /etc/pve/.vmlist
    section ha; cat /etc/pve/ha/resources.cfg
    has_machines=
    for id in $(printf '%s\n' "$guests" | sed -n '1~3p'); do
        [ -e "/etc/pve/qemu-server/$id.conf" ] && has_machines=yes
        # pvesm takes seconds, so it is asked only where a disk may have to be made.
        [ -e "$(config_of "$id")" ] || contents='rootdir vztmpl'
    done
    for content in ${contents:-} ${firmware:+images}; do
        section "storage $content"; pvesm status --content "$content"
    done
    section interfaces; ls /sys/class/net
    section bridges
    for bridge in /sys/class/net/*; do
        [ -d "$bridge/bridge" ] && echo "${bridge##*/} $(find "$bridge/brif/" -mindepth 1 -maxdepth 1 -printf '%f ')"
    done
    [ -z "${contents:-}" ] || ovs-vsctl --timeout=5 list-br
    [ -n "$has_machines" ] || return 0
    section hypervisor-traits
    grep -q GenuineIntel /proc/cpuinfo && echo intel
    [ -e "$RUN/vfio-edited" ] && echo vfio-edited-this-boot
    [ -e "$STATE/vfio-is-stale" ] && echo vfio-is-stale
    [ -s /etc/kernel/proxmox-boot-uuids ] && echo boot-tool
    section command-line; cat /proc/cmdline
    for file in "$VFIO_OPTIONS" "$VFIO_MODULES" "$VFIO_GRUB" "$KERNEL_CMDLINE"; do
        [ -f "$file" ] && section "boot-file $file" && cat "$file"
    done
    section functions
    for device in /sys/bus/pci/devices/*; do
        read -r class <"$device/class"; read -r vendor <"$device/vendor"; read -r model <"$device/device"
        driver=$(readlink "$device/driver") group=$(readlink "$device/iommu_group")
        echo "${device##*/} $class $vendor $model driver=${driver##*/} group=${group##*/}"
    done
}

survey_guest() {
    if [ "$folder" != - ]; then
        section "shared $id"
        readlink -m -- "$folder"
        stat -L -c 'stat %u %a %F' -- "$folder"
        find "$folder/" -mindepth 1 -maxdepth 1 ! -name lost+found | grep -q . || echo empty
        getfacl --numeric --omit-header -- "$folder"
    fi
    if [ -e "/etc/pve/qemu-server/$id.conf" ]; then
        qm status "$id" | grep -qw stopped || section "running $id"
    elif pid=$(init_of "$id"); then
        section "running $id"
        cat "/proc/$pid/limits"
        awk '{ print "mount " $5 }' "/proc/$pid/mountinfo"
        for node in /dev/nvidia* /dev/dri/renderD*; do
            [ -c "/proc/$pid/root$node" ] &&
                [ "$(stat -c %t:%T "/proc/$pid/root$node")" = "$(stat -c %t:%T "$node")" ] &&
                echo "device $node"
        done
        [ "$(cat "$RUN/guests/$id")" = "$pid" ] && echo edited
        # The container may have made these anything, so only a version is taken from them.
        find "/proc/$pid/root/etc/lsb-release" "/proc/$pid/root/etc/debian_version" -maxdepth 0 \
            -type f -exec timeout 5 head -qc 300 {} + |
            sed -nE 's/^DISTRIB_RELEASE=([0-9]+\.[0-9]+)$/system ubuntu \1/p; s/^[0-9]+\.[0-9]+$/system debian &/p'
        find "/proc/$pid/root$target/" -maxdepth 2 -name '*.gguf' | grep -q . && echo has-models
    fi
}
