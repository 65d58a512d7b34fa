# Has each of the files "$@" hashed again before it is next used. An empty record still says "ours".
set -e
for file in "$@"; do
    put "$(verified_record "$file")" 644 </dev/null
done
