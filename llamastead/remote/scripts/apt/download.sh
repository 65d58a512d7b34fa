# Makes $file hold the bytes of $url, if their hash is $sha256. A job.
# With no hash, it is an installer of NVIDIA's, which has a checksum of its own.
# The last line tells operations/system/downloads.py how it ended.
# Uses: apt_tools
# Takes: url other_url file part size sha256
set -e
[ ! -f "$file" ] || [ "$(digest <"$file")" != "$sha256" ] || exit 0
rm -f -- "$file"
mkdir -p "$DOWNLOADS"
install -d -o _apt -m 700 "${part%/*}"
download "$url" "$part" "$((size + 1048576))" ||
    { [ -n "$other_url" ] && download "$other_url" "$part" "$((size + 1048576))"; } || {
    [ "$(stat -c %s -- "$part" 2>/dev/null || echo 0)" -lt "$size" ] || rm -f -- "$part"
    echo unreachable
    exit 1
}
# A copy of root's own is what gets checked, and later run.
put "$file" 644 <"$part"
rm -f -- "$part"
found=$(digest <"$file")
if [ -z "$sha256" ]; then
    # A page that a proxy gave instead must not be run, and nothing as root before it is pinned.
    [ "$(head -c 2 "$file")" = '#!' ] && run_as _apt sh "$file" --check ||
        { rm -f -- "$file"; echo damaged; exit 1; }
    printf '\narrived %s %s\n' "$found" "$(stat -c %s -- "$file")"
    exit 0
fi
[ "$found" = "$sha256" ] || { rm -f -- "$file"; echo "mismatch $found"; exit 1; }
