# Everything that the plan needs to know. Reads only; facts/survey/ parses it.
# "$@" is the models that are given as paths, and $named the other files that servers read.
# Uses: confinement hypervisor idle leases stalls store variables
# Uses: survey_docker survey_gateway survey_guests survey_workers
# Takes: named archive toolkit docker serves shared power
exec 2>/dev/null

section os-release; cat /etc/os-release
section machine; uname -m
section installed-kernels; find /boot -maxdepth 1 -name 'vmlinuz-*' -printf '%f\n'
survey_confinement
[ -z "$docker" ] && [ ! -d "$COMPOSE" ] || survey_docker
section traits
[ -d /run/systemd/system ] && echo systemd
[ "$(getconf LONG_BIT)" = 32 ] && echo 32-bit
command -v pveversion >/dev/null && echo proxmox
ls /var/lib/lxc/*/config >/dev/null && echo lxc-host
[ -e /etc/systemd/system/display-manager.service ] && echo display-manager
find /lib/modules/*/updates /lib/modules/*/kernel/nvidia* /lib/modules/*/kernel/drivers/video \
    "$DRIVER_RECORD" "$NO_NOUVEAU" \
    \( -name 'nvidia*.ko*' -o -path "$DRIVER_RECORD" -o -path "$NO_NOUVEAU" \) \
    -cnewer "$BOOTED" | grep -q . &&
    echo driver-installed-this-boot
[ -e /usr/bin/nvidia-uninstall ] && echo run-installer
ls -d "$BUILDS" "$GENERATIONS" "$LAUNCHERS" "$KEYS" "$STATE/servers" "$STATE/verified" >/dev/null &&
    echo folders
if od -An -tu1 -j4 /sys/firmware/efi/efivars/SecureBoot-* | grep -q 1 ||
    mokutil --sb-state | grep -q 'SecureBoot enabled'; then
    echo secure-boot
    for key in /var/lib/dkms/mok.pub /var/lib/shim-signed/mok/MOK.der; do
        mokutil --test-key "$key" 2>&1 | grep -q 'is already enrolled' && echo "enrolled:$key"
    done
fi
cat /etc/default/grub /etc/default/grub.d/*.cfg | grep '^GRUB_DEFAULT=' | tail -n 1 |
    grep -qvE "=[\"']?0[\"']? *\$" && echo chosen-boot-entry
find /usr/share/vulkan/icd.d /etc/vulkan/icd.d -name 'nvidia_icd*' | grep -q . && echo nvidia-vulkan
[ -L "$UNITS/multi-user.target.wants/${CARD_UNIT##*/}" ] && echo card-unit-enabled
[ -L "$UNITS/suspend.target.wants/${WAKE_UNIT##*/}" ] && echo wake-unit-enabled
[ -e "$STATE/initramfs-is-stale" ] && echo initramfs-is-stale
[ -e "$OLD_DRIVER/whole" ] && echo old-driver-copied
[ -e "$STATE/rebooted" ] && echo rebooted-by-us
[ -L "$UNITS/multi-user.target.wants/${WATCH_UNIT##*/}" ] && echo watch-unit-enabled
[ -z "$(exposed_files)" ] || echo variables-exposed
[ "$archive" -ef "$models_dir" ] || [ "$archive" -ef "$MODELS" ] && echo archive-is-models-folder
section instance; cat /proc/sys/kernel/random/boot_id; readlink /proc/self/ns/pid
section owner; cat "$OWNER"
section models-in-use; cat "$(use_list)"
section model-folders; cat "$MODEL_FOLDERS"
section guard-unit; cat "$GUARD_UNIT"
for file in "$WATCH" "$WATCH_UNIT"; do
    [ -f "$file" ] && section "watch $file" && cat "$file"
done
section pinned-kernel; cat /etc/kernel/next-boot-pin /etc/kernel/proxmox-boot-pin

section cpu-flags; sed -n '/^\(flags\|Features\)/{s/.*: //p;q}' /proc/cpuinfo
section cores; env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc
section cpu-max; cat /sys/fs/cgroup/cpu.max
section meminfo; cat /proc/meminfo
section memory-max; cat /sys/fs/cgroup/memory.max
section memory-in-use; sed -n 's/^\(anon\|unevictable\) //p' /sys/fs/cgroup/memory.stat
section physical-cores
cat /sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings | sort -u | wc -l

section pci
for device in /sys/bus/pci/devices/*; do
    read -r class <"$device/class"
    case ${class:-} in 0x03*)
        node=$(find "$device/drm" -maxdepth 1 -name 'renderD*' -printf %f -quit)
        echo "${device##*/} $class $(cat "$device/vendor") $(cat "$device/device")" \
            "$(basename "$(readlink "$device/driver")")" \
            "$(stat -c group=%G "/dev/dri/${node:-none}")" \
            "node=$node" "sensor=$(cat "$device"/hwmon/*/in1_label)" ;;
    esac
done
section amd-vram; grep -H . /sys/bus/pci/devices/*/mem_info_vram_total
section amd-gtt; grep -H . /sys/bus/pci/devices/*/mem_info_gtt_total
section nvidia-module; cat /proc/driver/nvidia/version
smi() { timeout 30 nvidia-smi "$@" 2>&1; }
said=
if command -v nvidia-smi >/dev/null; then
    section nvidia-smi
    said=$(smi --format=csv,noheader --query-gpu=pci.bus_id,pci.device_id,compute_cap,driver_version,name)
    case $said in *'"compute_cap" is not a valid field'*) # 470 and older
        columns=pci.bus_id,pci.device_id,driver_version,name
        said=$(echo "$columns" && smi --format=csv,noheader --query-gpu="$columns") ;;
    esac
    echo "$said"
    if [ -n "$serves" ]; then
        section vram
        smi --format=csv,noheader --query-gpu=pci.bus_id,memory.total,uuid
    fi
    if [ -n "$power" ]; then
        section power
        smi --format=csv,noheader --query-gpu=pci.bus_id,power.limit,power.min_limit,power.max_limit
    fi
fi
library=$(ldconfig -p | sed -n 's/.*libcuda\.so\.1 (libc6,\(x86-64\|AArch64\).*=> //p' | head -n 1)
section nvidia-library; readlink -e "$library"
# These are slow, and matter only while something is missing.
case $said in *,*) [ -n "$library" ] || { section nvidia-banner; smi | head -n 5; } ;; *)
    section dkms; dkms status
    section failed-dkms; ls /var/lib/dkms/nvidia*/*/build/make.log
    section proxmox; pveversion ;;
esac
section kernels-with-module; grep -lE "$MODULE_FILE" /lib/modules/*/modules.dep
section kernels-with-headers; ls -d /lib/modules/*/build/
section driver-record; cat "$DRIVER_RECORD"
for file in "$CARD_UNIT" "$WAKE_UNIT" "$WAKE" "$NO_NOUVEAU" "$NO_UPGRADES" \
    "$NVIDIA_SOURCE" "$NVIDIA_KEY" "$NVIDIA_PIN"; do
    [ -f "$file" ] && section "driver-file $file" && cat "$file"
done
survey_guests
section majors; cat /proc/devices
# Reading these wakes a card.
if [ -n "$guests" ] || on_proxmox || [ ! -e /dev/nvidiactl ]; then
    section minors; grep -H '^Device Minor' /proc/driver/nvidia/gpus/*/information
fi
for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources; do
    grep -qE '/compute/cuda/repos/|/libnvidia-container/' "$file" && section "source $file" && cat "$file"
done

section tools; ls -d "$TOOLS"/*
for nvcc in /usr/bin/nvcc /usr/local/cuda-*/bin/nvcc /usr/local/cuda/bin/nvcc \
    "$TOOLS"/cuda-*/bin/nvcc ${toolkit:+"$toolkit/bin/nvcc"}; do
    [ -x "$nvcc" ] || continue
    section "nvcc $nvcc"
    "$nvcc" --version
    "$nvcc" --list-gpu-code
    grep -E '^extern .* (sinpi|cospi|rsqrt)f?\(' "${nvcc%/bin/nvcc}/include/crt/math_functions.h"
done

section packages; dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\n'
section accounts; getent passwd "$SERVICE_USER" "$BUILD_USER" "$WORKER_USER" "$LINK_USER" | cut -d: -f1
section groups; getent group | cut -d: -f1
section service-groups; id -Gn "$SERVICE_USER"
section service-ids; id -u "$SERVICE_USER" && id -G "$SERVICE_USER"
section format; cat "$STATE/format"

for folder in /usr /boot /var/cache/apt "$BUILDS" "$CACHE" "$models_dir" ${archive:+"$archive"} \
    ${docker:+/var/lib/docker}; do
    section "disk $folder"
    while [ ! -e "$folder" ] && [ ! -L "$folder" ]; do folder=$(dirname "$folder"); done
    [ -d "$folder" ] &&
        echo "$(stat -L -c %d "$folder") $(stat -f -c '%a %S' "$folder")" \
            "$([ -w "$folder" ] && echo writable)"
done

for folder in "$models_dir" ${archive:+"$archive"}; do
    section "unmounted $folder"
    [ -z "$shared" ] || [ "$folder" != "$models_dir" ] || mountpoint -q -- "$folder" ||
        echo "a folder of its hypervisor"
    while [ -n "$folder" ]; do
        if ! mountpoint -q -- "$folder"; then
            findmnt --fstab --mountpoint "$folder" >/dev/null && printf '%s\n' "$folder"
            grep -qxF "Where=$folder" "$UNITS"/*.mount && printf '%s\n' "$folder"
        fi
        folder=${folder%/*}
    done
done

for build in "$BUILDS"/*; do
    build_is_whole "$build" || continue
    section "build $build"; cat "$build/options"
    section "build-record $build"; cat "$build/build.json"
done
section exports
for build in "$EXPORTS"/*; do
    ! build_is_whole "$build" || echo "$build"
done
for file in "$STATE"/missed-chats/*; do
    [ -f "$file" ] && section "missed-chat ${file##*/}" && cat "$file"
done
section programs; printf '%s\n' "$BUILDS"/*/llama-*
section links
find "$CURRENT" "$ON_PATH/" /usr/local/sbin/ /usr/sbin/ /usr/bin/ -maxdepth 1 \
    \( -name 'llama-*' -o -path "$CURRENT" \) -printf '%p %l\n'
section installed; cat "$INSTALLED"
section lease
if lease_is_held || ls "$SWITCHES"/*.undo >/dev/null; then echo busy; else echo "$holder"; fi

for file in "$models_dir"/*/*.gguf "$@"; do
    [ -f "$file" ] || continue
    section "file $file"
    stamp "$file"
    cat "$(verified_record "$file")"
done

for file in "$models_dir"/*/*.gguf.part "$models_dir"/*/*.gguf.pieces; do
    [ -e "$file" ] && section "partial ${file%.*}" && stored "${file%.*}"
done
for file in ${archive:+"$archive"/*/*.gguf}; do
    [ -f "$file" ] && section "archived $file" && bytes "$file"
done
# Whether a server could read each of the user's files, and get to it by its name.
reader=$(getent passwd "$SERVICE_USER" nobody | cut -d: -f1 | head -n 1)
while IFS= read -r file; do
    [ -f "$file" ] || continue
    set -- "$@" "$file"
    section "named $file"; stamp "$file"
    [ "$(bytes "$file")" -gt "$LARGEST_COPY" ] || digest <"$file"
done <<END
$named
END
for file in "$@"; do
    [ -f "$file" ] || continue
    section "access $file"
    readlink -e -- "$file"
    run_as "$reader" test -r /dev/fd/3 3<"$file" && echo readable
    run_as "$reader" test -e "$file" && echo reachable
done

survey_gateway
survey_workers
section listeners; cat /proc/net/tcp /proc/net/tcp6 | grep ' 0A '
section unit-files
find "$UNITS" /run/systemd/system /usr/local/lib/systemd/system /lib/systemd/system/ \
    -maxdepth 1 \( -name 'llama-*.service' -o -name 'llama-*.service.d' \) -printf '%f\n'
# "systemctl set-property" writes to a folder of its own.
set -- "$UNITS"/llama-*.service.d/*.conf "$UNITS".control/llama-*.service.d/*.conf
section drop-ins
for file in "$@" "$KEYS"/*.compose.yaml; do
    [ -e "$file" ] && echo "$file"
done
section own-rights
grep -lE '^ *((Dynamic)?User|(Supplementary)?Groups?|[A-Za-z]*Credential[A-Za-z]*|Bind[A-Za-z]*Paths|ProtectHome|PrivateTmp) *=|CAP_DAC' "$@"
section own-mounts; grep -lE '^ *(Bind[A-Za-z]*Paths|RootDirectory|WorkingDirectory) *=' "$@"
section filtered; grep -lE '^ *IPAddressDeny *= *[^ ]' "$@" "$UNITS"/llamastead-idle-*.socket.d/*.conf

for folder in "$GENERATIONS"/*; do
    [ -d "$folder" ] || continue
    name=${folder##*/}
    unit=llama-$name.service
    launcher=$(readlink "$LAUNCHERS/llama-$name")
    if [ -f "$STATE/servers/$name/removal.json" ]; then
        section "removal $name"; cat "$STATE/servers/$name/removal.json"
        [ -n "$launcher" ] || continue
    fi
    section "server $name"
    url=$(cat "${launcher%/*}/url")
    echo "Launcher=$launcher"
    echo "Url=$url"
    [ -e "$STATE/servers/$name/restart" ] || [ -e "$SWITCHES/$name.undo" ] && echo Restart=yes
    [ -f "$KEYS/$name.key" ] &&
        echo "Key=$(digest <"$KEYS/$name.key") $(stat -c '%a %U %G' "$KEYS/$name.key")"
    [ -f "$KEYS/$name.env" ] &&
        echo "Secrets=$(digest <"$KEYS/$name.env") $(stat -c '%a %U %G' "$KEYS/$name.env")"
    if [ -s "$STATE/servers/$name/tls" ] && ! sha256sum --status --check "$STATE/servers/$name/tls"; then
        # A renewal's own hook may have restarted it since.
        began=$(date +%s%N -d "$(systemctl show "$unit" --value --timestamp=us+utc -p ExecMainStartTimestamp)")
        cut -c67- "$STATE/servers/$name/tls" | while IFS= read -r file; do
            changed=$({ stat -c %.9Z -- "$file" && stat -L -c %.9Z -- "$file"; } | tr -d . | sort -n | tail -n 1)
            [ "$changed" -lt "$began" ] || echo TlsChanged=yes
        done
    fi
    systemctl show "$unit" -p ActiveState,UnitFileState,InvocationID
    pid=$(server_pid "$name")
    if [ "${pid:-0}" != 0 ]; then
        sed -n 's/^VmLck:/VmLck=/p' "/proc/$pid/status"
        echo "Sockets=$(find "/proc/$pid/fd" -lname 'socket:*' -printf '%l ')"
        look_at "$name" 3 "$pid"
        [ "$status" = 200 ] && echo Health=200 || echo "Health=$(health "$url" "$KEYS/$name.key" 5)"
        hangs "$name" "$pid" && echo Hung=yes
        # This is answered in its sleep.
        grep -qi 'sleep.idle' "$launcher" && ask_with_key "$KEYS/$name.key" -m 5 "$url/props" |
            grep -q '"is_sleeping": *true' && echo Sleeping=yes
    fi
    if has_socket "$name"; then
        # Again, since it may have stopped or started meanwhile.
        systemctl show "$unit" -p ActiveState,Result
        systemctl show "$(idle_unit "$name").socket" -p ActiveState,UnitFileState | sed 's/^/Socket/'
        section "socket $name"; cat "$UNITS/$(idle_unit "$name").socket"
        section "proxy $name"; cat "$UNITS/$(idle_unit "$name").service"
    fi
    section "launcher $name"; [ -x "$launcher" ] && cat "$launcher"
    section "launch-record $name"; [ -x "$launcher" ] && cat "$launcher.json"
    section "unit $name"; cat "$UNITS/$unit"
    section "compose $name"; cat "$COMPOSE/$name/compose.yaml"
    section "proof $name"; cat "$STATE/servers/$name/proof.json"
    [ -f "$STATE/servers/$name/hold.json" ] && section "hold $name" &&
        cat "$STATE/servers/$name/hold.json"
    for file in "$folder"/*/failed.json; do
        [ -f "$file" ] && section "failed ${file%/*}" && cat "$file"
    done
done
exit 0
