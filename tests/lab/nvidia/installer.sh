#!/bin/sh
# A stand-in for NVIDIA's .run file. Its files follow as a tar archive.
set -e
kernel=$(uname -r) flavour=open silent='' dkms='' modules=yes
for option; do
    case $option in
        --silent) silent=yes ;;
        --dkms) dkms=yes ;;
        --check) echo "check sums and md5 sums are ok" && exit ;;
        --no-kernel-modules) modules= ;;
        --kernel-name=*) kernel=${option#*=} ;;
        --kernel-module-type=open | --kernel-module-type=proprietary) flavour=${option#*=} ;;
        --skip-module-load | --no-nouveau-check | --no-x-check | --no-install-compat32-libs) ;;
        --allow-installation-with-running-driver | --no-install-libglvnd) ;;
        --glvnd-egl-config-path=*) ;;
        *) echo "ERROR: unrecognized option: $option" && exit 1 ;;
    esac
done
[ -n "$silent" ] || { echo "ERROR: there is no terminal to ask on" && exit 1; }
[ ! -e /usr/bin/nvidia-smi ] || [ -e /usr/bin/nvidia-uninstall ] ||
    { echo "ERROR: an alternate driver installation was detected" && exit 1; }
[ -z "$modules" ] || [ -e "/lib/modules/$kernel/build" ] ||
    { echo "ERROR: Unable to find the kernel source tree" && exit 1; }

files=$(sed '1,/^exit$/d' "$0" | tar -C / --keep-directory-symlink --no-overwrite-dir -xvf - | grep -v '/$')
echo "$flavour" >/usr/src/nvidia-@VERSION@/flavour
[ -n "$modules" ] || rm -r /usr/src/nvidia-@VERSION@
mkdir -p /var/lib/nvidia
printf '@VERSION@\nA stand-in\n' >/var/lib/nvidia/log
echo "$files" | sed 's|.*|1: /&\n0|' >>/var/lib/nvidia/log
cat >/usr/bin/nvidia-uninstall <<END
#!/bin/sh
[ -z "$modules" ] || dkms remove nvidia/@VERSION@ --all
cd / && rm -rf $(echo "$files" | tr '\n' ' ') /usr/src/nvidia-@VERSION@ /usr/bin/nvidia-uninstall
rm -rf /var/lib/nvidia
ldconfig
END
chmod 755 /usr/bin/nvidia-uninstall
ldconfig
[ -z "$dkms" ] || dkms status nvidia/@VERSION@ -k "$kernel" | grep -q installed ||
    dkms install nvidia/@VERSION@ -k "$kernel"
exit
