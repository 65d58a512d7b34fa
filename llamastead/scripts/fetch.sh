# Makes $file hold the bytes with hash $sha256, from the first of the URLs "$@" that has them.
# With no URL, the file is the user's own, and is only checked.
# The last line tells operations/models.py how it ended.
set -e
part=$file.part

hash_of() { openssl dgst -sha256 -r <"$1" | cut -c1-64; } # several times faster than sha256sum
bytes() { stat -c %s -- "$part"; }
record() { echo "$1 $sha256" | put "$(verified_record "$file")" 644; }

if [ -f "$file" ]; then
    echo "Checking the file"
    before=$(stamp "$file")
    found=$(hash_of "$file")
    if [ "$found" = "$sha256" ]; then
        [ $# = 0 ] || [ "$(stat -c %a "$file")" = 444 ] || { chmod 444 "$file"; before=$(stamp "$file"); }
        record "$before"
        exit 0
    fi
    [ $# != 0 ] || { echo "mismatch $found"; exit 1; }
    # These have the damaged bytes mapped, and keep them until they restart.
    for name in $servers; do
        [ ! -d "$STATE/servers/$name" ] || touch "$STATE/servers/$name/restart"
    done
fi

# One at a time: they share the line, and each then ends sooner.
exec 8>"$RUN/fetch.lock"
flock 8
mkdir -p -- "${file%/*}"
: >>"$part"
[ "$(bytes)" -le "$size" ] || : >"$part"

fetch() {
    failures=0
    best=$(bytes)
    while [ "$(bytes)" -lt "$size" ]; do
        have=$(bytes)
        echo "Downloading from byte $have"
        # curl has no rights of its own, and head keeps an endless reply from filling the disk.
        {
            run_as "$BUILD_USER" curl -q --silent --show-error --fail --location --globoff \
                --proto =http,https --connect-timeout 30 --speed-limit 1 --speed-time 60 \
                --continue-at "$have" --url "$1" 2>"$RUN/fetch.error" && status=0 || status=$?
            echo "$status" >"$RUN/fetch.status"
        } | head -c "$((size - have))" >>"$part" || { echo "unwritable"; exit 1; }
        [ "$(bytes)" -lt "$size" ] || break
        cat "$RUN/fetch.error"
        case $(cat "$RUN/fetch.status") in
            0) break ;;          # whole, and shorter than pinned: the hash will say so
            33) : >"$part" ;;    # the server ignores Range
            22) ! grep -qE 'error: (401|404|410)' "$RUN/fetch.error" || return 1 ;;
        esac
        if [ "$(bytes)" -gt "$best" ]; then
            best=$(bytes) failures=0
        else
            failures=$((failures + 1))
        fi
        [ "$failures" -lt 5 ] || { echo "unreachable"; exit 1; }
        sleep "$((failures * failures / 2))"
    done
}

for url in "$@"; do
    resumed=$(bytes)
    fetch "$url" || continue
    echo "Checking the download"
    found=$(hash_of "$part")
    if [ "$found" != "$sha256" ] && [ "$resumed" != 0 ]; then
        # What an earlier run left may be at fault, as after a power cut.
        : >"$part"
        fetch "$url" || continue
        found=$(hash_of "$part")
    fi
    if [ "$found" != "$sha256" ]; then
        rm -f -- "$part"
        echo "mismatch $found"
        exit 1
    fi
    chmod 444 "$part"
    sync "$part"
    mv -fT -- "$part" "$file"
    record "$(stamp "$file")"
    exit 0
done
[ -s "$part" ] || rm -f -- "$part"
echo "gone"
exit 1
