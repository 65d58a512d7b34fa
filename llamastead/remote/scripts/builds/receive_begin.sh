# Says how much the host has of each of the files whose hashes are "$@". One that an earlier build
# has too, such as cuBLAS, is linked from there.
set -e
mkdir -p "$INCOMING"
cd "$INCOMING"
for name in *; do
    case " $* " in *" $name "*) ;; *) rm -f -- "$name" ;; esac
done
for sha256 in "$@"; do
    for list in "$BUILDS"/*/received; do
        [ ! -e "$sha256" ] && [ -f "$list" ] || continue
        twin=${list%/*}/$(sed -n "s/^$sha256  //p" "$list" | head -n 1)
        [ ! -f "$twin" ] || [ "$(digest <"$twin")" != "$sha256" ] || ln "$twin" "$sha256"
    done
    [ -e "$sha256" ] || : >"$sha256"
    section "has $sha256"
    stat -c %s "$sha256"
done
