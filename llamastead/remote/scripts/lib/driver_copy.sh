# Functions that keep a copy of the driver in $OLD_DRIVER while it is replaced, and put it back.
# The copy is made from the disk, since no archive is sure to have that release still.
# It counts once it has the file "whole".
# Uses: apt_tools
# Takes: pinned_kernel
# Optional: old_source old_key old_pin take_back

INSTALLERS_LOG=/var/lib/nvidia/log

has_module() { grep -qsE "$MODULE_FILE" "/lib/modules/$1/modules.dep"; }

newest_kernel() {
    find /boot -maxdepth 1 -name 'vmlinuz-*' | sed 's/.*vmlinuz-//' | sort -V | tail -n 1
}

# Such as "i 595.84-1", where the letter is dpkg's: i is installed, n and c are gone.
state_of() {
    dpkg-query -W -f '${db:Status-Abbrev} ${Version}' "$1" 2>/dev/null | sed 's/^.\(.\). */\1 /'
}

# repack NAME:ARCHITECTURE FILE: an installed package becomes a .deb again.
repack() {
    tree=$OLD_DRIVER/tree
    mkdir -p "$tree/DEBIAN"
    dpkg-query -L "$1" >"$tree.list"
    # Each path, and where its file is now.
    awk '/^\// { if (path) print path "\t" real; path = real = $0 }
        /^(locally )?diverted / { real = substr($0, index($0, " to: ") + 5) }
        END { if (path) print path "\t" real }' "$tree.list" >"$tree.paths"
    while IFS='	' read -r path real; do
        # /lib is a link on the host, and a folder in the package.
        if [ -d "$real" ] && { [ ! -L "$real" ] || grep -qF -- "$path/" "$tree.list"; }; then
            mkdir -p "$tree$path"
        elif [ -e "$real" ] || [ -L "$real" ]; then
            cp -aT -- "$real" "$tree$path"
        fi
    done <"$tree.paths"
    dpkg-query -s "$1" | awk '/^[^ ]/ { skip = /^(Status|Config-Version|Conffiles|Triggers-.*):/ }
        !skip' >"$tree/DEBIAN/control"
    for name in $(dpkg-query --control-list "$1"); do
        dpkg-query --control-show "$1" "$name" >"$tree/DEBIAN/$name"
        case $name in p*inst | p*rm | config) chmod 755 "$tree/DEBIAN/$name" ;; esac
    done
    dpkg-query -W -f '${Conffiles}\n' "$1" | while read -r path _; do
        [ ! -f "$tree$path" ] || echo "$path"
    done >"$tree/DEBIAN/conffiles"
    dpkg-deb -Znone --build "$tree" "$2"
    rm -rf "$tree" "$tree.list" "$tree.paths"
}

# The built modules, so that going back needs no compiler, and all that NVIDIA's installer wrote.
loose_files() {
    find /var/lib/dkms/nvidia* || true
    find /lib/modules/*/updates -name 'nvidia*.ko*' || true
    [ -e /usr/bin/nvidia-uninstall ] || return 0
    find "${INSTALLERS_LOG%/*}" /usr/src/nvidia-[0-9]* /usr/bin/nvidia-uninstall || true
    sed -n 's/^[01]: //p' "$INSTALLERS_LOG" | while IFS= read -r path; do
        if [ -e "$path" ] || [ -L "$path" ]; then echo "$path"; fi
    done
} 2>/dev/null

# copy_driver PACKAGE... Call it outside any condition, where set -e would count for nothing.
copy_driver() (
    set -e
    rm -rf "$OLD_DRIVER"
    mkdir -p "$OLD_DRIVER"
    if [ -e /usr/bin/nvidia-uninstall ] && [ ! -s "$INSTALLERS_LOG" ]; then
        echo "error: NVIDIA's installer has left no list of its files in $INSTALLERS_LOG"
        exit 1
    fi
    : >"$OLD_DRIVER/packages"
    for package in $(with_architectures "$@"); do
        state=$(state_of "$package")
        [ "${state%% *}" != c ] || continue
        repack "$package" "$OLD_DRIVER/$(echo "$package" | tr : _).deb"
        echo "$package ${state#* }" >>"$OLD_DRIVER/packages"
    done
    { [ $# = 0 ] || apt-mark showauto "$@"; } >"$OLD_DRIVER/automatic"
    loose_files | sort -u | tar -cPf "$OLD_DRIVER/files.tar" --no-recursion -T -
    # apt's files are the new driver's by now, so the run says what they were.
    printf %s "$old_source" >"$OLD_DRIVER/source"
    printf %s "$old_key" >"$OLD_DRIVER/key"
    printf %s "$old_pin" >"$OLD_DRIVER/pin"
    { [ ! -e "$DRIVER_RECORD" ] || cat "$DRIVER_RECORD"; } >"$OLD_DRIVER/record"
    echo "$take_back" >"$OLD_DRIVER/take-back"
    sync -f "$OLD_DRIVER"
    : | put "$OLD_DRIVER/whole" 644
)

drop_copy() { rm -f "$OLD_DRIVER/whole" && sync -f "$STATE" && rm -rf "$OLD_DRIVER"; }

# The files in the copy of the packages that dpkg does not have in one of the states $1.
lacking_packages() {
    while read -r package release; do
        state_of "$package" | grep -qxF "$(for letter in $1; do echo "$letter $release"; done)" ||
            echo "$OLD_DRIVER/$(echo "$package" | tr : _).deb"
    done <"$OLD_DRIVER/packages"
}

put_back() { if [ -s "$OLD_DRIVER/$1" ]; then put "$2" 644 <"$OLD_DRIVER/$1"; else rm -f "$2"; fi; }

# From any point of a replacement, or of an earlier try at this. As copy_driver, in no condition.
# shellcheck disable=SC2046,SC2086
restore_driver() (
    set -e
    echo "== Putting the old driver back"
    [ ! -e /usr/bin/nvidia-uninstall ] || nvidia-uninstall --silent || true
    new=
    for package in $(with_architectures $(cat "$OLD_DRIVER/take-back")); do
        state=$(state_of "$package")
        grep -qxF "$package ${state#* }" "$OLD_DRIVER/packages" || new="$new $package"
    done
    [ -z "$new" ] || dpkg --purge --force-depends --force-remove-reinstreq $new
    put_back source "$NVIDIA_SOURCE"
    put_back key "$NVIDIA_KEY"
    put_back pin "$NVIDIA_PIN"

    files=$(lacking_packages 'i W t')
    if [ -n "$files" ]; then
        # What failed the new module's build may fail the old one's. The copy has it built.
        apt_install --reinstall $files || dpkg --unpack $files || true
        xargs -r apt-mark auto <"$OLD_DRIVER/automatic" || true
    fi
    dpkg --configure -a --force-confdef --force-confold || true
    [ -z "$(lacking_packages 'i W t U F')" ] || { echo "error: dpkg did not unpack it"; exit 1; }
    tar -xPf "$OLD_DRIVER/files.tar"
    ldconfig
    for modules in /lib/modules/*/modules.dep; do
        [ ! -e "$modules" ] || depmod "$(basename "${modules%/*}")" || true
    done
    # The new driver's headers may have brought a kernel, which boots next.
    next=${pinned_kernel:-$(newest_kernel)}
    if [ -n "$next" ] && ! has_module "$next"; then
        dkms autoinstall -k "$next" || true
        has_module "$next" || echo "== No module for $next"
    fi
    [ -z "$(lacking_packages 'i W t')" ] || echo "== Not configured"
    put_back record "$DRIVER_RECORD"
    drop_copy
    echo "== The old driver is back"
)
