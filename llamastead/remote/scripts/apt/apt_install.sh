# A job, so that neither Ctrl-C nor a dropped connection can stop dpkg half way.
# Uses: apt_tools quiet_packages
set -e
finish_dpkg
# For tasks/uninstall.py. Noted first, in case the power fails.
mkdir -p "$STATE"
for package in "$@"; do
    case $package in /*) package=$(dpkg-deb --field "$package" Package) ;; esac
    [ -n "$(with_architectures "$package")" ] || echo "$package" >>"$ADDED_PACKAGES"
done
apt-get --simulate --no-install-recommends install "$@" 2>/dev/null |
    sed -n 's/^Inst \([^ ]*\) (.*/\1/p' >>"$ADDED_PACKAGES.all"
daemons=$(printf '%s\n' "$@" | grep -xE 'nginx|libnginx-mod-.*|openssh-server') || true
# shellcheck disable=SC2086
[ -z "$daemons" ] || install_quietly $daemons
apt_install "$@"
