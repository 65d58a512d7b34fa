# The CPU's name, and the hash of any $file.
# Takes: file
section cpu; sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo
[ -z "$file" ] || { section sha256; digest <"$file"; }
