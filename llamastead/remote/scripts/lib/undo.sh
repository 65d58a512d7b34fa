# Functions that undo a switch.
# Uses: trials units

# A new key stays whatever else goes back, so a process that has the old one must end.
is_untouched() {
    [ ! -e "$KEYS/$1.key.previous" ] || cmp -s "$KEYS/$1.key.previous" "$KEYS/$1.key" || return
    [ -n "$serving" ] && [ "$(property "$1" ActiveState)" = active ] &&
        [ "$(property "$1" InvocationID)" = "$invocation" ]
}

# go_back NAME...: each is as before its switch, or stopped if it did not serve then. Prints those.
# One whose files cannot be put back goes on as it is, and keeps its record for the next try.
go_back() {
    restored='' status=0
    end_trial
    for name in "$@"; do
        undo_record "$name"
        if [ -z "$previous" ] || use_generation "$name" "$previous" >&2; then
            restored="$restored $name"
        else
            status=1
        fi
    done
    # All stop first: one may have the port or the memory that another needs back.
    for name in $restored; do
        undo_record "$name"
        [ ! -e "$UNITS/llama-$name.service" ] || is_untouched "$name" || end_server stop "$name"
    done
    for name in $restored; do
        undo_record "$name"
        rm -f "$KEYS/$name.key.previous"
        # Unlike a key, a new value may be what has failed.
        [ ! -e "$KEYS/$name.env.previous" ] || mv -f "$KEYS/$name.env.previous" "$KEYS/$name.env"
        if [ -n "$previous" ] && [ ! -s "$previous/unit" ]; then
            remove_unit "$name"
        elif [ -e "$UNITS/llama-$name.service" ]; then
            if [ -n "$serving" ] && ! is_untouched "$name"; then
                systemctl start "llama-$name.service" 7>&- && rm -f "$STATE/servers/$name/restart"
            fi
            [ -n "$at_boot" ] && verb=enable || verb=disable
            systemctl "$verb" --quiet "llama-$name.service"
        fi
        rm -f "$SWITCHES/$name.undo"
        echo "$name"
    done
    return "$status"
}
