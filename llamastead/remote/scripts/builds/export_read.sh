# Writes $count bytes of $file from $offset on, compressed.
# Takes: file offset count
dd if="$file" bs=1M iflag=skip_bytes,count_bytes skip="$offset" count="$count" status=none | gzip -1
