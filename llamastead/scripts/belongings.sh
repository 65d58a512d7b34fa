# Which of the paths "$@" exist.
for path in "$@"; do
    [ ! -e "$path" ] && [ ! -L "$path" ] || printf '%s\n' "$path"
done
