# Purges the packages that we added, and what came with them, unless something else needs it. A job.
# $staying is those that are left in any case.
set -e
finish_dpkg
unneeded() { apt-get --simulate autoremove | sed -n 's/^Remv \([^ ]*\).*/\1/p' | sort; }
# shellcheck disable=SC2046
ours=$(with_architectures $(printf '%s\n' $staying | grep -vxFf - "$ADDED_PACKAGES"))
if [ -n "$ours" ]; then
    # What was unneeded before is not ours to judge. Kept, since an interrupted run has marked ours.
    [ -e "$ADDED_PACKAGES.others" ] || unneeded | put "$ADDED_PACKAGES.others" 644
    # shellcheck disable=SC2086
    apt-mark auto $ours
    going=$(unneeded | comm -23 - "$ADDED_PACKAGES.others")
    # shellcheck disable=SC2086
    [ -z "$going" ] || apt_get purge $going
fi
rm -f "$ADDED_PACKAGES" "$ADDED_PACKAGES.others"
