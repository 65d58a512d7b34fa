# The CPU's name, and the hash of any $file.
# Takes: file
section cpu; lscpu | sed -n '/^ *Model name:/{s/[^:]*: *//p;q}'
[ -z "$file" ] || { section sha256; digest <"$file"; }
