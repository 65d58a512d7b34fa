# The first $count bytes of $file, in base64.
head -c "$count" -- "$file" | base64
