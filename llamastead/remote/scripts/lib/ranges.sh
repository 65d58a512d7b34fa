# Downloads $file over several connections, for fetch.sh.
#
# Each range goes to a piece, $file.pieces/OFFSET, and the pieces join $file.part in order. So the
# sizes of those files are all the state there is, and it holds whenever the job is cut off.
# $token comes with the job's secrets, so that it is in no file.
# Uses: store
# Takes: origin connections rate
# Inherits: token work file size sha256 later

LEAST_PROGRESS=65536
LEAST_RANGE=1048576
MOST_RANGE=67108864
LONG_RANGE=268435456

# doing VERB: for the progress that fetch.sh shows.
doing() {
    printf '%s\n' "$1 $size $later $file" >"$work/doing.new" && mv -f "$work/doing.new" "$work/doing"
}

# fail KIND TEXT: ends the download. The first failure is the one that is reported.
fail() {
    (set -C && printf '%s\t%s\n' "$1" "$2" >"$work/failure") 2>/dev/null
    return 1
}

has_failed() { [ -e "$work/failure" ]; }

# Sets a variable for each header that we heed, and from curl's words $http, $onward, $status.
read_reply() {
    range='' length='' type='' linked='' window='' after='' said=''
    while IFS=': ' read -r name value; do
        case $name in
            content-range) range=$value ;;
            content-length) length=$value ;;
            content-type) type=$value ;;
            x-linked-etag) value=${value#w/} && [ ${#value} != 64 ] || linked=$value ;;
            ratelimit) window=$value ;;
            retry-after) after=$value ;;
        esac
    done <<END
$(awk '{ gsub(/[\r"]/, ""); print tolower($0) }' "$reply.headers")
END
    http='' onward='' status=1
    while read -r name value; do
        case $name in
            curl:) said=${said:-$name $(printf %s "$value" | sed "s|[^ '\"]*@|…@|")} ;; # no login
            exit) status=$value ;;
            [0-9][0-9][0-9]) http=$name onward=$value ;;
        esac
    done <"$reply.said"
}

at_hub() { case $target in "$origin"/*) ;; *) return 1 ;; esac; }

# Not as the build's user, whose code could read the token from curl's memory.
transfer() {
    run_as _apt curl -q --config - --silent --show-error --fail --globoff \
        --proto =http,https --location --max-redirs 0 --suppress-connect-headers \
        --connect-timeout 30 --speed-limit 1024 --speed-time 30 --dump-header /dev/fd/3 \
        --write-out '%{stderr}\n%{http_code} %{redirect_url}\n'
    echo "exit $?" >&2
}

# For curl's standard input, since the token and a signed URL are secrets.
address() {
    printf 'url = "%s"\n' "$(printf %s "$target" | sed 's/[\\"]/\\&/g')"
    [ -z "${token:-}" ] || ! at_hub || printf 'header = "Authorization: Bearer %s"\n' "$token"
}

# Asks where $target leads, with no Range: the Hub may bind the address that it signs to that.
# A mirror answers with the file itself, and is cut off.
resolve() {
    (umask 0 && : >"$reply.headers")
    address | transfer 2>"$reply.said" 3>>"$reply.headers" | head -c 4096 >/dev/null
    read_reply
}

# request FROM: one request for $target, whose bytes from there on are appended to $piece.
request() {
    (umask 0 && : >"$reply.headers") # for curl to open; the folder is root's alone
    {
        address
        # The slack is for the body of a redirect.
        [ -n "$unranged" ] || printf 'range = %s\nmax-filesize = %s\n' \
            "$1-$((end - 1))" "$((end - $1 + 65536))"
        [ -z "${deadline:-}" ] || echo "max-time = $deadline"
        [ "$lane_rate" = 0 ] || echo "limit-rate = $lane_rate"
    } | (
        ulimit -f "$(((end - start) / 512 + 128))" # an endless reply must not fill the disk
        if [ -n "$unranged" ]; then transfer | tail -c "+$(($1 + 1))"; else transfer; fi
    ) >>"$piece" 2>"$reply.said" 3>>"$reply.headers"
    read_reply
}

# follow FROM: as request, through redirects. We follow them ourselves to decide who gets the token.
follow() {
    target=$(cat "$work/signed" 2>/dev/null) && is_final=yes || { target=$url is_final=''; }
    for _ in 1 2 3 4 5 6 7 8 9 10 11; do
        case $target in "$origin"/* | */resolve/*) ;; *) is_final=yes ;; esac
        if [ -n "$is_final" ]; then
            # Kept for the other pieces, since the Hub counts requests and its CDN does not.
            printf %s "$target" >"$reply.signed" && mv -f "$reply.signed" "$work/signed"
            request "$1"
        else
            resolve
        fi
        [ "${linked:-$sha256}" = "$sha256" ] || fail changed "its SHA-256 there is $linked" || return
        case $status,$http,$is_final in
            47,*) target=$onward is_final='' ;;
            *,200,) is_final=yes ;;
            *) return 0 ;;
        esac
    done
}

# judge FROM: fails if no later try can do better. Drops a body that is not the bytes we asked for.
judge() {
    case $http in
        206)
            case $range in
                "bytes $1-"*"/$size" | "bytes $1-"*"/*")
                    [ "$status" != 23 ] || fail unwritable "$said" || return
                    [ "$(bytes "$piece")" -gt "$((end - start))" ] || return 0 ;;
                "bytes $1-"*) fail changed "it has ${range##*/} bytes there" ;;
            esac
            said="the server sent another range than the one asked for" ;;
        200)
            # A hotel's login page is no reason to give up what we have.
            if [ "${length:-$size}" != "$size" ] || [ "${type%%;*}" = text/html ]; then
                said="the server sent something else, of ${length:-unknown} bytes"
            elif [ -n "$unranged" ] || [ "$1 $end" = "0 $size" ]; then
                [ "$status" != 23 ] || fail unwritable "$said" || return
                [ "$(bytes "$piece")" -gt "$size" ] || return 0
            else
                said="the server ignores Range"
                [ "$last_said" != "$said" ] || fail unranged "$said" # twice running
            fi ;;
        401 | 403) ! at_hub || fail login "HTTP $http" ;; # elsewhere, a signed URL has expired
        404 | 410) ! at_hub || fail gone "HTTP $http" ;;
        416) fail changed "it is shorter there" ;;
    esac
    truncate -s "$(($1 - start))" -- "$piece"
    ! has_failed
}

# Seconds until the next try: what the server asks for, within the Hub's window of five minutes.
patience() {
    asked=$(echo "$window" | awk -F 't=' '/; *r=0;/ { print $NF + 1 }')
    asked=${asked:-$after}
    case $asked in *[a-z]*) asked=$(($(date -d "$asked" +%s 2>/dev/null || echo 0) - $(date +%s))) ;; esac
    awk -v asked="$asked" -v failures="$failures" 'BEGIN {
        wait = failures ? 2 ^ (failures - 1) : 0
        if (wait > 30) wait = 30
        if (asked + 0 > wait) wait = asked + 0 > 330 ? 330 : int(asked)
        print wait
    }'
}

# Fills $piece from $start to $end. Only tries during which the whole file stood still count.
fill_piece() {
    reply=$work/$start failures=0 best='' said=''
    while from=$((start + $(bytes "$piece"))) && [ "$from" -lt "$end" ]; do
        ! has_failed || return 1
        best=${best:-$(stored "$file")}
        last_said=$said
        # curl lets short transfers burst, so the lane also stays taken for their share of time.
        [ "$lane_rate" = 0 ] || began=$(clock)
        follow "$from" && judge "$from" || return 1
        got=$((start + $(bytes "$piece") - from))
        [ "$lane_rate" = 0 ] || early=$((began + got * 1000 / lane_rate - $(clock)))
        [ "${early:-0}" -le 0 ] || sleep "$((early / 1000)).$(printf %03d "$((early % 1000))")"
        [ "$((from + got))" -lt "$end" ] || break

        rm -f "$work/signed"
        now=$(stored "$file")
        if [ "$now" -ge "$((best + LEAST_PROGRESS))" ]; then
            best=$now failures=0
            [ "$got" != 0 ] || failures=1
        else
            failures=$((failures + 1))
        fi
        # A line that has worked gets two minutes to come back.
        tries=$((now > at_first + LEAST_PROGRESS ? 10 : 5))
        [ "$failures" -lt "$tries" ] || fail unreachable "${said:-the reply was cut short}" || return
        seconds=$(patience)
        echo "At byte $((from + got)): ${said:-the reply was cut short}. Next try in $seconds s." >&2
        while [ "$seconds" != 0 ] && ! has_failed; do
            sleep 1
            seconds=$((seconds - 1))
        done
    done
    rm -f "$reply".*
}

begin_piece() {
    joined=$(($(bytes "$file.part") - start))
    [ "$(bytes "$piece")" -le "$((end - start))" ] || rm -f -- "$piece"
    # Where the .part ends inside this piece, a hole stands for what it already has.
    truncate -s ">$((joined > 0 ? joined : 0))" -- "$piece" || fail unwritable ""
}

# cut_back LENGTH, after a failed flush. The kernel reports a lost write once, and the page cache
# would hide it from the next run's hash.
cut_back() {
    truncate -s "$1" -- "$file.part"
    dd if="$file.part" iflag=nocache count=0 status=none
}

join_piece() {
    whole=$(bytes "$file.part")
    if [ "$whole" = 0 ]; then
        mv -fT -- "$file.pieces/$1" "$file.part"
    else
        dd if="$file.pieces/$1" of="$file.part" bs=1M iflag=skip_bytes skip="$((whole - $1))" \
            oflag=append conv=notrunc,fdatasync status=none || { cut_back "$whole"; return 1; }
        rm -- "$file.pieces/$1"
    fi
}

# Prints what the .part has gained, in the background. Waiting for the last such read holds a fast
# line back to the pace of the hash, which then finds its bytes still in memory and a core free.
read_back() {
    [ -z "$reader" ] || wait "$reader"
    to=$(bytes "$file.part")
    dd if="$file.part" bs=1M iflag=skip_bytes,count_bytes skip="$printed" \
        count="$((to - printed))" status=none &
    reader=$! printed=$to
}

check_space() {
    free=$(free_bytes "${file%/*}")
    has_space "$((size - $(stored "$file")))" "$free" || fail full "$lacking"
}

# For a server that ignores Range. Each try reads past what the .part has.
fill_in_one() {
    piece=$file.part start=0 end=$size lane_rate=$rate
    : >>"$piece" && check_space && fill_piece
}

# flush FROM
flush() { said=$(sync -d -- "$file.part" 2>&1) || { cut_back "$1"; fail unwritable "$said"; }; }

# While one connection fills a gigabit line, as from a mirror nearby, more would only cost the time
# of joining their pieces. Half a second shows whether it does.
fill_while_fast() {
    piece=$file.part reply=$work/0 start=0 lane_rate=0 last_said=''
    span=$((LONG_RANGE / 8)) deadline=0.5 strikes=1
    : >>"$piece"
    while from=$(bytes "$piece") && [ "$from" -lt "$size" ] && [ "$strikes" != 2 ]; do
        end=$((from + span < size ? from + span : size))
        check_space && follow "$from" && judge "$from" || break
        strikes=$(($(bytes "$piece") == end ? 0 : strikes + 1))
        [ "$strikes" = 2 ] || { read_back && flush "$from"; } || break
        span=$LONG_RANGE deadline=2.5
    done
    deadline=''
    ! has_failed
}

fill_in_ranges() {
    step=$((size / 32 > MOST_RANGE ? MOST_RANGE : size / 32 < LEAST_RANGE ? LEAST_RANGE : size / 32))
    joining=$(($(bytes "$file.part") / step * step))
    [ "$(bytes "$file.part")" -lt "$size" ] || joining=$size
    next=$joining
    lanes=$(((size - next) / step + 1))
    [ "$lanes" -le "$connections" ] || lanes=$connections
    [ "$rate" = 0 ] || [ "$lanes" -le "$((rate / 65536))" ] || lanes=$((rate / 65536))
    lane_rate=$((rate / lanes))
    # A line in this pipe is a free lane. More pieces than lanes wait, so a slow one idles no other.
    mkfifo "$work/lanes" && exec 7<>"$work/lanes" && rm "$work/lanes"
    yes '' | head -n "$lanes" >&7

    set -- # the processes of the pieces under way, in order
    while [ "$joining" -lt "$size" ]; do
        check_space || break
        while [ "$next" -lt "$size" ] && [ $# -lt "$((2 * lanes))" ]; do
            (
                piece=$file.pieces/$next start=$next end=$((next + step < size ? next + step : size))
                read -r _ <&7
                trap 'echo >&7' EXIT
                begin_piece && fill_piece
            ) &
            set -- "$@" $!
            next=$((next + step))
        done
        wait "$1" || { fail killed ""; break; }
        shift
        said=$(join_piece "$joining" 2>&1) || { fail unwritable "$said"; break; }
        read_back
        joining=$((joining + step))
    done
    wait
    reader=''
}

fill_part() {
    at_first=$(stored "$file") reader='' printed=0
    if [ -n "$unranged" ]; then
        fill_in_one
    elif [ "$rate" = 0 ] && [ "$size" -gt "$LONG_RANGE" ] && [ -z "$(ls "$file.pieces")" ]; then
        fill_while_fast && fill_in_ranges
    else
        fill_in_ranges
    fi
    ! has_failed || return 1
    doing checking
    read_back
    wait
}

# Prints the hash of the whole .part, which is read back as it grows. Or fails, in $work/failure.
download() (
    url=$1 unranged=${2:-}
    rm -f "$work/failure" "$work/signed"
    umask 077
    mkdir -p -- "$file.pieces" || fail unwritable "" || exit
    [ "$(bytes "$file.part")" -le "$size" ] || rm -f -- "$file.part"
    doing fetching
    fill_part | sha
    ! has_failed
)
