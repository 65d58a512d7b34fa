# Gives the lease to $token, unless another run is at work. What a dead one left half done is
# undone first.
# Uses: leases undo units
# Takes: token own_anchor own_name
exclusively
if lease_is_held && [ "$holder" != "$token" ]; then
    section busy
    echo "$who"
    exit 0
fi
section before
echo "$holder"
section undone
# shellcheck disable=SC2046
go_back $(switching)
set -e
beat
echo "$token $own_anchor $own_name" | put "$LEASE" 644
