# Shows the key at $url. Whether it is the right one is for apt to say, by its fingerprint.
# Uses: apt_tools
# Takes: url
set -e
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
chown _apt "$folder"
download "$url" "$folder/key" 65536
section key
cat "$folder/key"
