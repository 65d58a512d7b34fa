# Reads model files from the disk, and names those that lack their hash. A job.
# "$@" is a path and a hash for each.
# Uses: store
lock_store
count=$(($# / 2))
while [ $# != 0 ]; do
    echo "== file $((count - $# / 2 + 1)) of $count, ${1##*/}"
    [ "$(sha_on_disk "$1")" = "$2" ] || rotten="${rotten:-}rotten	$1$nl"
    shift 2
done
printf %s "${rotten:-}"
