# Functions for the scripts that handle model files.
# Takes: host_name models_dir
# Optional: sources
# Sets: lacking nl
SPARE=67108864
nl='
'

bytes() { stat -L -c %s -- "$1" 2>/dev/null || echo 0; }

free_bytes() { echo "$(($(stat -f -c '%a * %S' -- "$1")))"; }

# has_space BYTES FREE. We stop well before a disk is full, since others write there too.
has_space() {
    lacking=$(($1 + SPARE - $2))
    [ "$1" = 0 ] || [ "$lacking" -le 0 ]
}

# Today's models folder, and each earlier one, a line each.
model_folders() { { printf '%s\n' "$models_dir" "$MODELS" && cat "$MODEL_FOLDERS"; } 2>/dev/null | awk '!seen[$0]++'; }

is_stored() { model_folders | grep -qxF -- "${1%/*/*}"; }

# The file in which this host tells others that share its models folder which models it needs: its
# $host_name, and then their folders. Clones may have one machine-id, and all be "@local".
use_list() {
    printf '%s/.used-by-%s\n' "$models_dir" "$({
        cat /etc/machine-id /etc/hostname /sys/class/dmi/id/product_uuid 2>/dev/null || true
        printf %s "$host_name"
    } | digest | cut -c1-16)"
}

# write_use_list FOLDER...: those, and whatever a generation could go back to.
write_use_list() {
    {
        printf '%s\n' "$host_name"
        { printf '%s\n' "$@"; cat "$GENERATIONS"/*/*/launch 2>/dev/null | grep -aoE '/[0-9a-f]{64}/' | tr -d /; } |
            grep . | sort -u
    } >"$(use_list).new" && mv -f -- "$(use_list).new" "$(use_list)" # a share may have no owners
}

# In milliseconds. The date of Ubuntu 26.04 has no reliable fractions.
clock() { awk '{ printf "%.0f\n", $1 * 1000 }' /proc/uptime; }

sha() { openssl dgst -sha256 -r | cut -c1-64; } # several times faster than sha256sum

# Past the page cache, which would hide a rotten disk for as long as a server has the file mapped.
sha_on_disk() (
    said=$({ dd if="$1" bs=4M iflag=direct status=none 2>&4 | sha; } 4>&1)
    case $said in
        *Input/output*) echo unreadable ;;
        *dd:*) sha <"$1" ;; # not every file system, nor every dd, can
        *) echo "$said" ;;
    esac
)

# The file's hash, if it is as it was when we hashed it.
known_sha() (
    read -r record 2>/dev/null <"$(verified_record "$1")" &&
        [ "${record% *}" = "$(stamp "$1")" ] && echo "${record##* }"
)

# Our other names for a file. They share one ctime, so their records go stale together.
links_of() {
    [ "$(stat -c %h -- "$1")" = 1 ] || model_folders |
        while IFS= read -r folder; do
            find -H "$folder" -mindepth 2 -maxdepth 2 -samefile "$1" 2>/dev/null || true
        done |
        while IFS= read -r link; do
            [ "$link" = "$1" ] || [ ! -e "$(verified_record "$link")" ] || printf '%s\n' "$link"
        done
}

# record FILE SHA256 [STAMP]
record() {
    set -- "$1" "${3:-$(stamp "$1")} $2"
    { printf '%s\n' "$1" && links_of "$1"; } | while IFS= read -r link; do
        echo "$2" | put "$(verified_record "$link")" 644 || exit 1
    done
}

# How much of a download is on the disk: FILE.part, and the pieces that lie beyond its end.
stored() (
    listing=$(stat -c '%s %n' -- "$1.pieces"/* 2>/dev/null)
    printf '%s\n' "$listing" | awk -v whole="$(bytes "$1.part")" '
        NF { end = $1; sub(/.*\//, ""); end += $0; from = $0 + 0 > whole + 0 ? $0 : whole }
        NF && end > from + 0 { sum += end - from }
        END { printf "%.0f\n", whole + sum }'
)

# copies FILE SIZE SHA256: the files on this host that may hold those bytes, the likeliest first.
copies() (
    file=$1 size=$2 sha256=$3
    set -- /root/.cache/huggingface/hub /home/*/.cache/huggingface/hub
    set -f
    IFS=$nl
    # shellcheck disable=SC2046
    set -- $(model_folders) "$@"
    # shellcheck disable=SC2086
    timeout 600 find -L "$@" $sources -maxdepth 12 -type f -size "${size}c" \
        ! -path "*$nl*" ! -name '*.gguf.part*' ! -path '*.gguf.pieces/*' \
        -printf '%D:%i %p\n' 2>/dev/null |
        awk -v sha="$sha256" '{ print (index($0, sha) ? 1 : 2), $0 }' | sort -s -k1,1 |
        awk '!seen[$2]++' | cut -d' ' -f3- |
        while IFS= read -r copy; do
            known=$(known_sha "$copy")
            [ "$copy" = "$file" ] || [ "${known:-$sha256}" != "$sha256" ] || printf '%s\n' "$copy"
        done
)

# One job at a time writes models: on this host, and in containers that share the folder.
lock_store() {
    exec 8>"$RUN/fetch.lock"
    flock "$@" 8 || return 1
    [ -d "$models_dir" ] || return 0
    exec 6<"$models_dir"
    flock --conflict-exit-code 9 "$@" 6 2>/dev/null
    [ $? != 9 ] # some network file systems cannot lock a folder
}
