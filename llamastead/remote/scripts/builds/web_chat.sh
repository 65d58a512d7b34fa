# Makes $file the web chat's archive, if its hash is $sha256, or else notes why it is not to be had.
# It comes from $url, or with none from descriptor 3.
# Takes: file sha256 url why most
set -e
missed=$STATE/missed-chats/$sha256
is_whole() { [ -f "$file" ] && [ "$(digest <"$file")" = "$sha256" ]; }
mkdir -p "$DOWNLOADS" "${missed%/*}"
if [ -z "$why" ] && ! is_whole; then
    if [ -z "$url" ]; then
        base64 -d <&3 >"$file"
    else
        why=$(curl -q --silent --show-error --globoff --fail --location --connect-timeout 10 \
            --max-time 120 --retry 1 --max-filesize "$most" --output "$file" -- "$url" 2>&1) || true
    fi
fi
if is_whole; then
    rm -f -- "$missed"
else
    rm -f -- "$file"
    printf '%s\n' "${why:-it arrived with another SHA-256}" | tail -n 1 | put "$missed" 644
fi
