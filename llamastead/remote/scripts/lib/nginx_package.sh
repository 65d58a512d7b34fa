# Functions that keep nginx's packages from starting its default site on port 80, and from changing
# or reloading an nginx of the user's own.
# Uses: apt_tools

# install_nginx PACKAGE...: the packages' scripts find programs that do nothing in the place of
# those that start services.
install_nginx() {
    for package in "$@"; do
        dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null | grep -q '^.i' ||
            echo "$package" >>"$STATE/new-nginx"
    done
    mkdir -p "$STATE/no-start"
    ln -sf /bin/true "$STATE/no-start/invoke-rc.d"
    ln -sf /bin/true "$STATE/no-start/deb-systemd-invoke"
    apt_install -o "DPkg::Path=$STATE/no-start:/usr/sbin:/usr/bin:/sbin:/bin" "$@"
    put_nginx_to_rest
}

# What a power cut kept from being done is done by the next run.
put_nginx_to_rest() {
    [ -e "$STATE/new-nginx" ] || return 0
    ! grep -qx nginx "$STATE/new-nginx" || systemctl disable --now --quiet nginx.service
    ! grep -q http-js "$STATE/new-nginx" || rm -f /etc/nginx/modules-enabled/50-mod-http-js.conf
    rm -rf "$STATE/no-start" "$STATE/new-nginx"
}
