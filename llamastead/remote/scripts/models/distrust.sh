# Has each of the files "$@" hashed again before it is next used. Its record keeps the hash.
set -e
for file in "$@"; do
    record=$(verified_record "$file")
    [ ! -e "$record" ] || sed -i 's/^[0-9][0-9]* /doubted /' "$record"
done
