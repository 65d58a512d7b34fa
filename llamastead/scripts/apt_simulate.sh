# What apt would do to install "$@", and those of $if_offered that it has.
for package in $if_offered; do
    apt-cache policy "$package" | grep -A2 -x -F "$package:" | grep -q 'Candidate: [0-9]' &&
        set -- "$@" "$package"
done
if [ -n "$placeholder" ]; then
    mkdir -p "$RUN/placeholder/DEBIAN"
    printf %s "$placeholder" >"$RUN/placeholder/DEBIAN/control"
    dpkg-deb --build "$RUN/placeholder" "$RUN/placeholder.deb" >/dev/null || exit
    set -- "$@" "$RUN/placeholder.deb"
fi
section packages
printf '%s\n' "$@"
section simulation
apt-get --simulate --no-install-recommends install "$@"
