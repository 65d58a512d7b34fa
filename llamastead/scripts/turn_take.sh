# Makes it the turn of $token, unless another run is at work. What a dead one left half done is
# undone first.
exclusively
if turn_is_held && [ "$holder" != "$token" ]; then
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
echo "$token $own_anchor $own_name" | put "$TURN" 644
