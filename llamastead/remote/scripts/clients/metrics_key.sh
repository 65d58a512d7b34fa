# The gateway's key for metrics, which is made on its host.
# Takes: file
set -e
section key
head -n 1 "$file"
