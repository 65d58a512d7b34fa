# Writes one of our own source files, or with no $content removes it.
set -e
if [ -n "$content" ]; then
    printf %s "$content" | put "$file" "$mode"
else
    rm -f -- "$file"
fi
