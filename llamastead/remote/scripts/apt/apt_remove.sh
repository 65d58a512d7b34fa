# Purges the packages that we added, and what came with them, unless something else needs it. A job.
# $staying is those that are left in any case.
# Uses: apt_tools
# Takes: staying
set -e
finish_dpkg
# shellcheck disable=SC2046
ours=$(with_architectures $(printf '%s\n' $staying | grep -vxFf - "$ADDED_PACKAGES"))
# shellcheck disable=SC2086
[ -z "$ours" ] || apt-mark auto $ours
# apt itself suggests dpkg-dev, which would keep the compiler. What was there before us stays.
going=$(apt-get --simulate -o APT::AutoRemove::SuggestsImportant=false autoremove |
    sed -n 's/^Remv \([^ ]*\).*/\1/p' | grep -xFf "$ADDED_PACKAGES.all") || true
# A package of the user's that nothing needs may still need one of these.
while [ -n "$going" ]; do
    # shellcheck disable=SC2086
    others=$(apt-get --simulate purge $going | sed -n 's/^Purg \([^ ]*\).*/\1/p' |
        grep -vxFe "$going") || break
    # shellcheck disable=SC2086
    needed=$(apt-cache depends --recurse --installed --important $others | grep '^[a-z0-9]')
    fewer=$(echo "$going" | grep -vxFe "$needed") || true
    [ "$fewer" != "$going" ] || { echo "error: apt would also remove" $others; exit 1; }
    going=$fewer
done
# shellcheck disable=SC2086
[ -z "$going" ] || apt_get purge $going
rm -f "$ADDED_PACKAGES.all" "$ADDED_PACKAGES"
