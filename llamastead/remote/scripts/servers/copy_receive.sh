# Takes the bytes at $offset of a file from the user's folder, in base64 on descriptor 3.
# With the last of its $size bytes, it becomes the copy of that hash.
# Takes: sha256 offset size mode
set -e
mkdir -p "$COPIES"
part=$COPIES/arriving
[ "$offset" != 0 ] || rm -f "$part"
(umask 077 && base64 -d <&3 >>"$part") || { rm -f "$part"; exit 1; }
[ "$(stat -c %s "$part")" -ge "$size" ] || exit 0
[ "$(digest <"$part")" = "$sha256" ] || { rm "$part"; echo "it arrived damaged"; exit 1; }
chgrp "$SERVICE_USER" "$part"
chmod "$mode" "$part"
sync "$part"
mv -fT "$part" "$COPIES/$sha256"
