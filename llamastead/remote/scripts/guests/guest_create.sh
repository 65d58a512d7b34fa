# Makes the container $id from $template, with the options "$@". A job.
# It exits 3 if the template cannot be downloaded.
# Takes: id template storages
set -e
[ ! -e "/etc/pve/lxc/$id.conf" ] || exit 0

# The newest of the names on standard input that $1 is, or is the start of.
newest() {
    case $(uname -m) in aarch64) other=_amd64. ;; *) other=_arm64. ;; esac
    awk -v name="$1" -v other="$other" '{ file = $0; sub(/.*\//, "", file) }
        file == name || (index(file, name "_") == 1 && !index(file, other))' | sort -V | tail -n 1
}

name=${template##*/}
volume=$(for storage in $storages; do pveam list "$storage" | awk '{ print $1 }'; done | newest "$name")
if [ -z "$volume" ]; then
    echo "== Downloading the template"
    pveam update || true # the list that it has may do
    offered=$(pveam available | awk '{ print $2 }')
    file=$(echo "$offered" | newest "$name")
    if [ -z "$file" ]; then
        echo "error: no template is called $name. Proxmox has:" \
            "$(echo "$offered" | grep -E '^(debian|ubuntu)-.*-standard_' | cut -d_ -f1 | sort -u | xargs)"
        exit 1
    fi
    pveam download "${storages%% *}" "$file"
    volume=${storages%% *}:vztmpl/$file
    # pveam exits 0 even if the download fails.
    pveam list "${storages%% *}" | awk '{ print $1 }' | grep -qxF "$volume" || exit 3
fi
echo "== Creating the container"
pct create "$id" "$volume" "$@"
