# Removes the worker, unless a server still has layers on it.
# Uses: units
set -e
for lock in "$WORKER_CACHE"/*/lock; do
    [ ! -e "$lock" ] || flock --wait 10 "$lock" true || { section in-use && basename "${lock%/*}" && exit 0; }
done
remove_units "$WORKER_SOCKET" "$WORKER_UNIT"
rm -rf --one-file-system -- "$WORKER_CACHE" "$WORKER_KEYS" "$WORKER"
