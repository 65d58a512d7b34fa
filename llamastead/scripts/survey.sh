# Everything that the plan needs to know. Reads only; facts/survey.py parses it.
# "$@" is the models that are given as paths.
exec 2>/dev/null

section os-release; cat /etc/os-release
section machine; uname -m
section kernel; uname -r
section installed-kernels; find /boot -maxdepth 1 -name 'vmlinuz-*' -printf '%f\n'
section container
if command -v systemd-detect-virt >/dev/null; then
    systemd-detect-virt --container
elif [ -e /.dockerenv ] || [ -e /run/.containerenv ]; then
    echo docker
fi
section traits
[ -d /run/systemd/system ] && echo systemd
command -v pveversion >/dev/null && echo proxmox
[ -e /etc/systemd/system/display-manager.service ] && echo display-manager
# systemd makes that folder as it boots.
find /lib/modules/*/updates -name 'nvidia*.ko*' -cnewer /run/systemd/system | grep -q . &&
    echo driver-installed-this-boot
[ -e /usr/bin/nvidia-uninstall ] && echo run-installer
ls -d "$BUILDS" "$GENERATIONS" "$LAUNCHERS" "$KEYS" "$STATE/servers" "$STATE/verified" >/dev/null &&
    echo folders
[ -d /sys/module/nouveau ] && echo nouveau
od -An -tu1 -j4 /sys/firmware/efi/efivars/SecureBoot-* | grep -q 1 && echo secure-boot

section cpu-flags; sed -n '/^flags/{s/.*: //p;q}' /proc/cpuinfo
section cores; env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc
section cpu-max; cat /sys/fs/cgroup/cpu.max
section meminfo; cat /proc/meminfo
section memory-max; cat /sys/fs/cgroup/memory.max
section init-limits; cat /proc/1/limits
section init-status; cat /proc/1/status
section uid-map; cat /proc/self/uid_map

section pci
for device in /sys/bus/pci/devices/*; do
    read -r class <"$device/class"
    case ${class:-} in 0x03*)
        echo "${device##*/} $class $(cat "$device/vendor") $(cat "$device/device")" \
            "$(basename "$(readlink "$device/driver")")" ;;
    esac
done
section nvidia-module; cat /proc/driver/nvidia/version
if command -v nvidia-smi >/dev/null; then
    section nvidia-smi
    timeout 30 nvidia-smi --format=csv,noheader \
        --query-gpu=pci.bus_id,pci.device_id,compute_cap,driver_version,name 2>&1
fi
section kernels-with-module; grep -lE '/nvidia(-current(-open)?)?\.ko' /lib/modules/*/modules.dep
for nvcc in /usr/bin/nvcc /usr/local/cuda-*/bin/nvcc /usr/local/cuda/bin/nvcc \
    ${toolkit:+"$toolkit/bin/nvcc"}; do
    [ -x "$nvcc" ] && section "nvcc $nvcc" && "$nvcc" --version
done

section packages; dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\n'
section accounts; getent passwd "$SERVICE_USER" "$BUILD_USER" | cut -d: -f1
section format; cat "$STATE/format"

for folder in /usr /boot /var/cache/apt "$BUILDS" "$CACHE" "$models_dir"; do
    section "disk $folder"
    while [ ! -e "$folder" ] && [ ! -L "$folder" ]; do folder=$(dirname "$folder"); done
    [ -d "$folder" ] &&
        echo "$(stat -L -c %d "$folder") $(stat -f -c '%a %S' "$folder")" \
            "$([ -w "$folder" ] && echo writable)"
done

for build in "$BUILDS"/*; do
    build_is_whole "$build" && section "build $build" && cat "$build/options"
done

for file in "$models_dir"/*/*.gguf "$models_dir"/*/*.gguf.part "$@"; do
    [ -f "$file" ] || continue
    section "file $file"
    stamp "$file"
    cat "$(verified_record "$file")"
done

section listeners; cat /proc/net/tcp /proc/net/tcp6 | grep ' 0A '
section unit-files
find "$UNITS" /run/systemd/system /usr/local/lib/systemd/system /lib/systemd/system/ \
    -maxdepth 1 -name 'llama-*.service' -printf '%f\n'

for folder in "$GENERATIONS"/*; do
    [ -d "$folder" ] || continue
    name=${folder##*/}
    unit=llama-$name.service
    launcher=$(readlink "$LAUNCHERS/llama-$name")
    section "server $name"
    url=$(cat "${launcher%/*}/url")
    echo "Launcher=$launcher"
    echo "Url=$url"
    [ -e "$STATE/servers/$name/restart" ] && echo Restart=yes
    [ -f "$KEYS/$name.key" ] &&
        echo "Key=$(digest <"$KEYS/$name.key") $(stat -c '%a %U %G' "$KEYS/$name.key")"
    properties=$(systemctl show "$unit" -p ActiveState,UnitFileState,MainPID,InvocationID)
    echo "$properties"
    pid=$(echo "$properties" | sed -n 's/^MainPID=//p')
    if [ "${pid:-0}" != 0 ]; then
        sed -n 's/^VmLck:/VmLck=/p' "/proc/$pid/status"
        echo "Sockets=$(find "/proc/$pid/fd" -lname 'socket:*' -printf '%l ')"
        echo "Health=$(ask -m 5 -o /dev/null -w '%{http_code}' "$url/health")"
    fi
    section "launcher $name"; [ -x "$launcher" ] && cat "$launcher"
    section "unit $name"; cat "$UNITS/$unit"
    section "proof $name"; cat "$STATE/servers/$name/proof.json"
done
exit 0
