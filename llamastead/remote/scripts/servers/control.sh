# Stops or restarts a server on the generation that it has. $verb says which.
# Uses: drain leases units
# Takes: name verb
exclusively
drain "$name" || exit
# After a restart, the proof says what is wrong.
end_server "$verb" "$name" || [ "$verb" = restart ] || exit
# There is nothing to go back to, and the guard must not start what was stopped on purpose.
[ ! -e "$SWITCHES/$name.undo" ] || { rm "$SWITCHES/$name.undo" && sync "$SWITCHES"; }
