# Functions that keep the packages of nginx and OpenSSH from opening ports 80 and 22, and from
# changing or reloading an nginx of the user's own.
# Uses: apt_tools

# install_quietly PACKAGE...: the packages' scripts find programs that do nothing in the place of
# those that start services.
install_quietly() {
    for package in "$@"; do
        dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null | grep -q '^.i' ||
            echo "$package" >>"$STATE/new-daemons"
    done
    mkdir -p "$STATE/no-start"
    [ -e "$STATE/no-start/modules" ] || ls /etc/nginx/modules-enabled >"$STATE/no-start/modules" 2>&1 || true
    ln -sf /bin/true "$STATE/no-start/invoke-rc.d"
    ln -sf /bin/true "$STATE/no-start/deb-systemd-invoke"
    apt_install -o "DPkg::Path=$STATE/no-start:/usr/sbin:/usr/bin:/sbin:/bin" "$@"
    put_to_rest
}

# What a power cut kept from being done is done by the next run.
put_to_rest() {
    [ -e "$STATE/new-daemons" ] || return 0
    ! grep -qx nginx "$STATE/new-daemons" || systemctl disable --now --quiet nginx.service
    ! grep -qx openssh-server "$STATE/new-daemons" || systemctl disable --now --quiet ssh.socket ssh.service
    # njs, and the stream module that its package may bring along.
    for module in 50-mod-http-js.conf 50-mod-stream.conf; do
        [ ! -e "$STATE/no-start/modules" ] || grep -qxF "$module" "$STATE/no-start/modules" ||
            rm -f "/etc/nginx/modules-enabled/$module"
    done
    rm -rf "$STATE/no-start" "$STATE/new-daemons"
}
