# Appends standard input, in base64, to the download of $file if that has $offset bytes.
# Says how many it has then.
# Uses: store
# Takes: file size offset
set -e
mkdir -p -- "${file%/*}" "$RUN"
lock_store --wait 60 || { echo "another download is under way"; exit 1; }
umask 077
[ "$(bytes "$file.part")" -le "$size" ] || rm -f -- "$file.part"
if [ "$(bytes "$file.part")" = "$offset" ]; then
    has_space "$((size - offset))" "$(free_bytes "${file%/*}")" || { echo "its disk is nearly full"; exit 1; }
    base64 -d <&3 >>"$file.part"
fi
section size
bytes "$file.part"
