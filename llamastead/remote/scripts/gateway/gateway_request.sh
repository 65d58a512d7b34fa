# Asks the gateway at $url. "$@" is four words for each request: a socket to ask instead, or none;
# a header, or the file of a key, or neither; the path; and any body.
# Takes: url seconds
one() {
    socket=$1 header=$2 path=$3 body=$4
    set -- -m "$seconds" -H 'X-Llamastead-Check: yes' -w "\n$boundary code $number\n%{http_code}"
    [ -z "$body" ] || set -- "$@" -H 'Content-Type: application/json' --data-raw "$body"
    [ -z "$socket" ] && set -- "$@" "$url$path" || set -- "$@" --unix-socket "$socket" "http://localhost$path"
    case $header in
        /*) ask_with_key "$header" "$@" ;;
        *) printf '%s\n' "$header" | ask -H @- "$@" ;;
    esac
}

number=0
while [ $# != 0 ]; do
    section "reply $number"
    one "$1" "$2" "$3" "$4"
    number=$((number + 1))
    shift 4
done
exit 0
