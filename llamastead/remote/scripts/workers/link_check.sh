# Asks each worker of the server $name to $verb its generation. "$@" is pairs of a folder and that.
# Uses: links
# Takes: name verb
while [ $# != 0 ]; do
    (
        said=$(ask_worker "$1" worker "$verb" "$2" "$name" 2>&1) && exit
        # In one write, since they run side by side.
        said=$(section "failed $1" && echo "${said:-it ended}" | tail -n 4)
        echo "$said"
    ) &
    shift 2
done
wait
