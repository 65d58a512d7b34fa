# Writes one of our own files in /etc/apt, or with no $content removes it.
# Takes: file content mode
set -e
if [ -n "$content" ]; then
    mkdir -p "${file%/*}"
    printf %s "$content" | put "$file" "$mode"
else
    rm -f -- "$file"
fi
