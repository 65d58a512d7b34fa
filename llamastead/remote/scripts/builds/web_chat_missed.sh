# Notes $why a builder could not get the web chat whose hash is $sha256, or with none that it could.
# Takes: sha256 why
set -e
mkdir -p "$STATE/missed-chats"
rm -f "$STATE/missed-chats/$sha256"
[ -z "$why" ] || printf '%s\n' "$why" | put "$STATE/missed-chats/$sha256" 644
