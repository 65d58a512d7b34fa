# Those of "$@" that are not files.
for file in "$@"; do
    [ -f "$file" ] || printf '%s\n' "$file"
done
