# Functions for the scripts that use apt.
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 APT_LISTCHANGES_FRONTEND=none

# apt waits for dpkg's lock by itself, but not for that of its downloads.
apt_get() (
    exec 4>&1
    end=$(($(date +%s) + 900))
    until errors=$(apt-get -q --yes -o DPkg::Lock::Timeout=900 -o Acquire::Retries=3 \
        -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@" 2>&1 >&4); do
        case $errors in *"Could not get lock"*) [ "$(date +%s)" -lt "$end" ] ;; *) false ;; esac ||
            { printf '%s\n' "$errors" >&2; exit 100; }
        echo "Waiting for apt's lock"
        sleep 3
    done
    [ -z "$errors" ] || printf '%s\n' "$errors" >&2
)

apt_install() { apt_get --no-remove --no-install-recommends install "$@"; }

# Where power failed in the middle, apt refuses until this has run. Its own error says more.
finish_dpkg() {
    [ -z "$(ls /var/lib/dpkg/updates)" ] ||
        dpkg --configure -a --force-confdef --force-confold || true
}

# Those of the packages that dpkg has, as NAME:ARCHITECTURE, since a desktop may have i386 too.
with_architectures() {
    [ $# = 0 ] || dpkg-query -W -f '${db:Status-Abbrev} ${Package}:${Architecture}\n' "$@" \
        2>/dev/null | awk '$1 !~ /^.n/ { print $2 }'
}

# The packages "$@", and whatever NVIDIA's installer has put there.
remove_driver() {
    # shellcheck disable=SC2046
    [ $# = 0 ] || apt_get purge $(with_architectures "$@")
    [ ! -e /usr/bin/nvidia-uninstall ] || nvidia-uninstall --silent
    # It exits 0 even when it fails.
    [ ! -e /usr/bin/nvidia-uninstall ] || { echo "error: the old driver is still there"; exit 1; }
}

# download URL FILE MOST_BYTES. A bare host has no curl, but apt can resume and knows the proxy.
download() (
    ulimit -f "$(($3 / 512))"
    /usr/lib/apt/apt-helper -q -o Acquire::Retries=3 download-file "$1" "$2"
)
