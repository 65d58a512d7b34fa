# $count bytes of $file from $start on, in base64.
# Takes: file count
# Optional: start
[ -r "$file" ] && tail -c "+$((${start:-0} + 1))" -- "$file" | head -c "$count" | base64 -w 0
