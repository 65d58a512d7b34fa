#!/bin/sh
# Builds the stand-in module for the kernel $1: an object file that depmod and modinfo can read.
set -e
if [ -e "/lab/breaks-$1" ] || [ -e /lab/breaks-@VERSION@ ]; then
    echo "nv-mmap.c:870:9: error: 'VMA_LOCK_OFFSET' undeclared" && exit 2
fi
[ ! -e /lab/hangs ] || { echo building >/lab/hangs && sleep 600; }
printf 'const char info[] __attribute__((section(".modinfo"))) = "%s";\n' \
    "version=@VERSION@\\0flavour=$(cat flavour)\\0vermagic=$1 SMP" | gcc -c -x c - -o nvidia.ko
