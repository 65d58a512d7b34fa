# Has model files in place and verified, one after another. A job.
# "$@" is eight words for each file: see the loop at the end. facts/transfers.py reads what it says.
# Uses: ranges store
# Takes: writes sources
work=$RUN/fetch

# For the screen: a line each second, with the time, how far it is, and what is being done.
tick() {
    while sleep 1 && kill -0 $$; do
        read -r verb size later file <"$work/doing" || continue
        case $verb in
            fetching) have=$(stored "$file") ;;
            copying) have=$(bytes "$file.part-copy") ;;
            archiving) have=$(bytes "$(cat "$work/archive")") ;;
            *) have=0 ;;
        esac
        tail -n 14 "$work/progress" >"$work/tick"
        printf '%s\n' "$(clock) $have $verb $size $later $file" >>"$work/tick"
        mv -f "$work/tick" "$work/progress"
    done
}

# ended KIND [TEXT]: how this file ended. It ends the subshell that handles the file.
ended() {
    printf 'ended\t%s\t%s\t%s\n' "$file" "$1" "$(printf %s "${2:-}" | tr '\n' ' ')" >>"$work/ended"
    exit
}

# must COMMAND...: its failure is the disk's.
must() { said=$("$@" 2>&1) || ended "${place:-}unwritable" "$said"; }

discard() { rm -rf -- "$file.part" "$file.pieces" "$file.part-copy"; }

# put_in_place DRAFT
put_in_place() {
    chmod 444 -- "$1" 2>/dev/null # a share may have no modes
    # Its hash came from the page cache, which hides a write that the disk lost.
    said=$(sync -- "$1" 2>&1) || { discard; ended unwritable "$said"; }
    rm -f "$(verified_record "$file").found"
    must touch "$(verified_record "$file")" # marks the file as ours, even if we are cut off here
    must mv -fT -- "$1" "$file"
    must record "$file" "$sha256"
    discard
}

check() {
    doing checking
    before=$(stamp "$file")
    found=$(sha_on_disk "$file")
    if [ "$found" = "$sha256" ]; then
        # What we did not put there is never pruned.
        [ -e "$(verified_record "$file")" ] || touch "$(verified_record "$file").found"
        if [ "$whose" = ours ] && [ "$(stat -L -c %a -- "$file")" != 444 ] && [ ! -L "$file" ]; then
            ! chmod 444 -- "$file" 2>/dev/null || before=$(stamp "$file")
        fi
        must record "$file" "$sha256" "$before"
        return 0
    fi
    [ "$whose" = ours ] || ended mismatch "$found"
    # These have the damaged bytes mapped, and keep them until they restart.
    for name in $servers; do
        [ ! -d "$STATE/servers/$name" ] || touch "$STATE/servers/$name/restart"
    done
    return 1
}

# Sets $copy. A file of the user's is copied, since a link would change with it and alter its dates.
adopt() {
    draft=$file.part-copy
    copies "$file" "$size" "$sha256" >"$work/copies"
    while IFS= read -r copy; do
        rm -f -- "$draft"
        doing copying
        if [ -z "$(known_sha "$copy")" ] || [ -e "$(verified_record "$copy").found" ] ||
            ! is_stored "$copy" || ! ln -- "$copy" "$draft" 2>/dev/null; then
            has_space "$size" "$(free_bytes "${file%/*}")" || ended full "$lacking"
            (umask 077 && cp --reflink=auto --no-preserve=all -- "$copy" "$draft") || continue
        fi
        doing checking
        [ "$(sha <"$draft")" != "$sha256" ] || { put_in_place "$draft"; return 0; }
        printf '%s has the right size, and other bytes.\n' "$copy"
    done <"$work/copies"
    rm -f -- "$draft"
    return 1
}

# fetch URL: sets $found, or else $kind and $text.
fetch() {
    found=$(download "$1") && return
    IFS='	' read -r kind text <"$work/failure"
    [ "$kind" = unranged ] || return 1
    found=$(download "$1" unranged) && return
    IFS='	' read -r kind text <"$work/failure"
    return 1
}

obtain() {
    must mkdir -p -- "${file%/*}"
    ! adopt || { how="copied from $copy"; return; }
    how=downloaded kind=gone text=
    if [ "$(bytes "$file.part")" = "$size" ]; then # pushed to us, or cut off in its check
        doing checking
        found=$(sha <"$file.part")
        [ "$found" != "$sha256" ] || { put_in_place "$file.part"; return; }
        discard
        kind=mismatch text=$found
    fi
    for url in $urls; do
        [ ! -e "$work/unreachable" ] || ended unreachable "$(cat "$work/unreachable")"
        resumed=$(stored "$file")
        if fetch "$url" && [ "$found" != "$sha256" ] && [ "$resumed" != 0 ]; then
            discard # what an earlier run left may be at fault, as after a power cut
            fetch "$url"
        fi
        if ! has_failed; then
            [ "$found" != "$sha256" ] || { put_in_place "$file.part"; return; }
            discard
            ended mismatch "$found"
        fi
        [ "$kind" != unreachable ] || printf %s "$text" >"$work/unreachable"
        case $kind in gone | changed) ;; *) break ;; esac
    done
    [ "$(stored "$file")" != 0 ] || discard
    ended "$kind" "$text"
}

fill_archive() {
    place=archive-
    draft=$archived.part-$(cat /etc/machine-id /etc/hostname 2>/dev/null | digest | cut -c1-8)
    must mkdir -p -- "${archived%/*}"
    rm -f -- "$draft"
    has_space "$size" "$(free_bytes "${archived%/*}")" || ended archive-full "$lacking"
    printf %s "$draft" >"$work/archive"
    doing archiving
    trap 'rm -f -- "$draft"' EXIT
    must cp --reflink=auto -- "$file" "$draft"
    must sync -- "$draft"
    doing checking
    [ "$(sha_on_disk "$draft")" = "$sha256" ] || ended archive-mismatch
    must mv -fT -- "$draft" "$archived"
    how="$how, and put in the archive"
}

provide() {
    how="as it was"
    # Rot leaves the record true, and must not reach the archive.
    if [ "$(known_sha "$file")" != "$sha256" ] ||
        { [ -n "$archived" ] && [ "$(bytes "$archived")" != "$size" ]; }; then
        how=checked
        { [ -f "$file" ] && check; } || obtain
    fi
    # Whatever befell our copy may have befallen the archive's.
    if [ -n "$archived" ] && [ "$how" != "copied from $archived" ]; then
        doing checking
        [ "$(bytes "$archived")" = "$size" ] &&
            { [ "$how" = "as it was" ] || [ "$(sha_on_disk "$archived")" = "$sha256" ]; } ||
            fill_archive
    fi
    ended ok "$how"
}

[ -z "$writes" ] || mkdir -p -- "$models_dir"
lock_store --nonblock || { echo "Waiting for another download"; lock_store; }
rm -rf "$work"
mkdir -m 700 "$work"
: >"$work/ended"
tick 2>/dev/null 6<&- 8>&- &
trap 'kill $!; rm -rf "$work"' EXIT
trap 'exit 1' TERM

while [ $# != 0 ]; do
    (
        file=$1 whose=$2 sha256=$3 size=$4 later=$5 servers=$6 urls=$7 archived=$8
        provide
    )
    shift 8
done
cat "$work/ended"
