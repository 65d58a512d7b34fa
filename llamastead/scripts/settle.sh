# Ends a switch. $proof is the record to keep, if there is a new one.
set -e
[ -z "$proof" ] || echo "$proof" | put "$STATE/servers/$name/proof.json" 644
# It is now one to go back to, and its date says how recent a one.
generation=$(dirname "$(readlink "$LAUNCHERS/llama-$name")")
rm -f "$generation/untried"
touch "$generation"
rm -f "$STATE/servers/$name/restart" "$KEYS/$name.key.previous"
[ -z "$drop_key" ] || rm -f "$KEYS/$name.key"
