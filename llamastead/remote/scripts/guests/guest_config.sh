# Makes a guest's config hold $content, unless it has changed since $sha1.
# Uses: hypervisor
# Takes: id content sha1
set -e
file=$(readlink -e "$(config_of "$id")")
if on_proxmox; then
    # The lock that pct or qm itself takes.
    lock=/run/lock/lxc/pve-config-$id.lock
    [ ! -e "/etc/pve/qemu-server/$id.conf" ] || lock=/run/lock/qemu-server/lock-$id.conf
    mkdir -p "${lock%/*}"
    exec 5>>"$lock"
    flock --wait 30 5 || { echo "another task holds its config"; exit 1; }
fi
[ "$(sha1sum <"$file" | cut -c1-40)" = "$sha1" ] || { echo "$file has just been changed"; exit 1; }
back_up "$id" "$file"
# A raw line takes effect only at the next start.
mkdir -p "$RUN/guests"
init_of "$id" >"$RUN/guests/$id" || true
# The cluster's file system cannot truncate atomically, and takes no mode or owner.
draft=$file.tmp.$$
trap 'rm -f "$draft"' EXIT
on_proxmox || cp --attributes-only --preserve=all "$file" "$draft"
printf %s "$content" >"$draft"
on_proxmox || sync "$draft"
mv -fT "$draft" "$file"
