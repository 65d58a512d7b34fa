# Installs a driver: the packages "$@", then NVIDIA's $installer if there is one. A job.
# With $replacing, the old driver goes first, but only once all of the new one is on the disk.
# With $with_copy, it comes back if the new one fails.
# Uses: apt_tools driver_copy
# Takes: begun finished version module prebuilt installer replacing with_copy removes stand_in
# Takes: secure_boot old_source old_key old_pin take_back
set -e
finish_dpkg

trap 'echo "== Stopped before any removal"' EXIT
if [ -n "$replacing" ] && [ $# != 0 ]; then
    echo "== Downloading the new driver"
    apt_install --download-only ${removes:+-o Dir::State::status="$RUN/status-without-driver"} \
        "$@" ${stand_in:+"$stand_in"}
fi
mkdir -p "$STATE"
if [ -n "$with_copy" ]; then
    echo "== Copying the old driver"
    set +e
    # shellcheck disable=SC2086
    copy_driver $removes
    [ -e "$OLD_DRIVER/whole" ] || { drop_copy; echo "== No copy"; exit 1; }
    set -e
fi
[ -z "$stand_in" ] || apt_install "$stand_in" || { drop_copy; exit 1; }
echo "$begun" | put "$DRIVER_RECORD" 644
trap - EXIT

install_driver() (
    set -e
    if [ -n "$replacing" ]; then
        echo "== Removing the old driver"
        # shellcheck disable=SC2086
        remove_driver $removes
    fi
    echo "== Installing the driver"
    [ $# = 0 ] || apt_install "$@"
    if [ "$module" = none ]; then # in a container, whose host has the module
        [ -z "$installer" ] || TMPDIR=$DOWNLOADS sh "$installer" --silent --no-kernel-modules \
            --no-nouveau-check --no-x-check --no-install-compat32-libs --no-install-libglvnd \
            --glvnd-egl-config-path=/usr/share/glvnd/egl_vendor.d
        exit
    fi
    # The headers may have brought a newer kernel.
    newest=$(newest_kernel)
    next=${pinned_kernel:-${newest:-$(uname -r)}}
    if [ -n "$installer" ]; then
        echo "== Running NVIDIA's installer"
        # nouveau is left to us, to block once a module exists. libglvnd is the distribution's.
        TMPDIR=$DOWNLOADS sh "$installer" --silent --dkms --kernel-name="$next" \
            --kernel-module-type="$module" --skip-module-load --no-nouveau-check --no-x-check \
            --allow-installation-with-running-driver --no-install-compat32-libs \
            --no-install-libglvnd --glvnd-egl-config-path=/usr/share/glvnd/egl_vendor.d
        # It does not mind a failed registration, and what it built itself is not signed.
        dkms status "nvidia/$version" | grep -q installed ||
            { echo "error: DKMS does not know the module"; exit 1; }
        if [ -n "$secure_boot" ]; then
            dkms build --force "nvidia/$version" -k "$next"
            dkms install --force "nvidia/$version" -k "$next"
        fi
    fi
    for kernel in "$next" "$(uname -r)"; do
        if [ -z "$prebuilt" ] && [ -e "/lib/modules/$kernel/build" ] && ! has_module "$kernel"; then
            echo "== Building the module for $kernel"
            dkms autoinstall -k "$kernel" || true # it also fails for other makers' modules
            has_module "$kernel" || { echo "error: no module for the kernel $kernel"; exit 1; }
        fi
    done
    has_module "$next" || { echo "error: no module for the kernel $next"; exit 1; }
)

# Not in a condition, where the shell would ignore the function's own set -e.
set +e
install_driver "$@"
status=$?
if [ "$status" = 0 ]; then
    drop_copy && echo "$finished" | put "$DRIVER_RECORD" 644 && rm -f -- "$installer"
    exit
fi

for log in /var/lib/dkms/nvidia*/*/build/make.log; do
    [ -f "$log" ] || continue
    echo "== The module's make.log"
    grep -m 20 -iE 'error|not found' "$log" || tail -n 20 "$log"
done
if [ -n "$with_copy" ]; then
    restore_driver
    exit "$status"
fi
# Left in place, it would block nouveau and light no display, and fail every later run of apt.
echo "== Taking the driver out again"
[ -z "$installer" ] || [ ! -e /usr/bin/nvidia-uninstall ] || nvidia-uninstall --silent
# shellcheck disable=SC2046,SC2086
ours=$(with_architectures $take_back)
# shellcheck disable=SC2086
[ -z "$ours" ] || dpkg --purge $ours || exit "$status"
finish_dpkg
if [ -e "$NO_NOUVEAU" ]; then
    rm -f "$NO_NOUVEAU"
    update-initramfs -u -k all
fi
# While the old module is still loaded, the record is what says that no driver is behind it.
[ -e /proc/driver/nvidia/version ] || rm -f "$DRIVER_RECORD"
echo "== Taken out"
exit "$status"
