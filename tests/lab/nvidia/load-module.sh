#!/bin/sh
# At boot: the newest kernel "runs", and "loads" its module unless a rival takes the card first.
kernel=$(find /boot -name 'vmlinuz-*' | sed 's/.*vmlinuz-//' | sort -V | tail -n 1)
echo "$kernel" >/lab/kernel
rm -f /lab/driver-version
version=$(modinfo -k "$kernel" -F version nvidia) || exit 0
for rival in nouveau nova_core; do
    grep -qsx "blacklist $rival" /etc/modprobe.d/* || exit 0
done
case $(modinfo -k "$kernel" -F flavour nvidia) in
    open) name="Open Kernel Module for x86_64" ;;
    *) name="x86_64 Kernel Module" ;;
esac
echo "NVRM version: NVIDIA UNIX $name  $version  Release Build" >/lab/driver-version
