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
# A run that has it already, and comes again as another host's, may be in the middle of a switch.
# shellcheck disable=SC2046
lease_is_held || go_back $(switching)
set -e
beat
echo "$token $own_anchor $own_name" | put "$LEASE" 644
