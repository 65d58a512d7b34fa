#!/bin/sh
# Installs those of the named Debian packages that this machine lacks.
set -eu

if ! command -v apt-get >/dev/null; then
    echo "This machine has no apt. Install these by its own means: $*" >&2
    exit 1
fi
for package in "$@"; do
    shift
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        set -- "$@" "$package"
done
[ $# -gt 0 ] || exit 0

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
echo "Installing $*"
# One unreachable repository need not matter: the install says if it does.
as_root apt-get -qq update || true
as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq --no-remove --no-install-recommends -o DPkg::Lock::Timeout=300 install "$@"
