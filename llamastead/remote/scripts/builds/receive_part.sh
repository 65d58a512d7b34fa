# Appends up to $count bytes, from what descriptor 3 has compressed and in base64, to a file.
# Takes: sha256 count
base64 -d <&3 | gzip -d | head -c "$count" >>"$INCOMING/$sha256"
