# "$@" is pairs of a file and its content. Then it has them reach the next boot.
# Uses: hypervisor
# Takes: refresh
set -e
mkdir -p "$STATE" "$RUN"
touch "$STATE/vfio-is-stale" "$RUN/vfio-edited"
while [ $# != 0 ]; do
    [ "$1" != "$KERNEL_CMDLINE" ] || back_up kernel-cmdline "$1"
    mkdir -p "${1%/*}"
    printf %s "$2" | put "$1" 644
    shift 2
done
update-initramfs -u -k all
# shellcheck disable=SC2086
$refresh
rm "$STATE/vfio-is-stale"
