# What apt would do to install "$@", and those of $if_offered that it has, once $removes are gone.
# Uses: apt_tools
# Takes: if_offered placeholder removes
mkdir -p "$RUN"
stand_in=
if [ -n "$placeholder" ]; then
    mkdir -p "$RUN/placeholder/DEBIAN"
    printf %s "$placeholder" >"$RUN/placeholder/DEBIAN/control"
    stand_in=$RUN/placeholder.deb
    dpkg-deb --build "$RUN/placeholder" "$stand_in" >/dev/null || exit
fi
section offered
for package in $if_offered; do
    apt-cache policy "$package" | grep -A2 -x -F "$package:" | grep -q 'Candidate: [0-9]' &&
        echo "$package" && set -- "$@" "$package"
done
section placeholder
echo "$stand_in"

status=/var/lib/dpkg/status
if [ -n "$removes" ]; then
    status=$RUN/status-without-driver
    awk -v RS= -v ORS='\n\n' -v gone=" $removes " '!index(gone, " " $2 " ")' \
        /var/lib/dpkg/status >"$status"
    section removal
    # shellcheck disable=SC2046,SC2086
    apt-get --simulate install ${stand_in:+"$stand_in"} \
        $(with_architectures $removes | sed 's/$/-/') || exit
fi
section simulation
apt-get --simulate --no-install-recommends -o Dir::State::status="$status" \
    install "$@" ${stand_in:+"$stand_in"}
