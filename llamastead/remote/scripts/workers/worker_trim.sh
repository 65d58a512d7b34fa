# Deletes the worker's generations "$@", the builds that only they needed, and the tensor caches of
# all servers but $servers. $build is the one that the host's plan has.
# Takes: build servers
set -e
for generation in "$@"; do
    old=$(grep -o "$BUILDS/[^/]*" "$WORKER/generations/$generation" | head -n 1)
    rm "$WORKER/generations/$generation"
    [ -n "$old" ] && [ "$old" != "$build" ] || continue
    grep -rqsF "$old/" "$WORKER/generations" "$GENERATIONS" "$UNITS" /proc/[0-9]*/maps ||
        rm -rf --one-file-system -- "$old"
done
for folder in "$WORKER_CACHE"/*/; do
    case " $servers " in *" $(basename "$folder") "*) ;; *) rm -rf --one-file-system -- "${folder%/}" ;; esac
done
