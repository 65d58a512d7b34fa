# Has each of the files "$@" hashed again before it is next used. An empty record still says "ours".
set -e
for file in "$@"; do
    record=$(verified_record "$file")
    [ ! -e "$record" ] || : >"$record"
done
