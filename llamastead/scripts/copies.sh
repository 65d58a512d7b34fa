# Looks for copies of model files. "$@" is a path, a size and a hash for each.
while [ $# != 0 ]; do
    section "copies $1"
    copies "$1" "$2" "$3"
    shift 3
done
exit 0
