# Those of the hashes "$@" that have no sound copy. $secret is those that others may not read.
# Takes: secret
set -e
for sha256 in "$@"; do
    copy=$COPIES/$sha256
    if [ -f "$copy" ] && [ "$(digest <"$copy")" = "$sha256" ]; then
        case $secret in *"$sha256"*) chmod 640 "$copy" ;; esac
    else
        echo "$sha256"
    fi
done
