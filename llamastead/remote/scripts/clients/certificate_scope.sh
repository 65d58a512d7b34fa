# Whether the certificate $cert signs itself, the names that it is for, and whether $address is one.
# Takes: cert address
set -e
show() { openssl x509 -in "$cert" -noout "$@"; }
section self-signed
[ "$(show -subject_hash)" != "$(show -issuer_hash)" ] || echo yes
section names
show -ext subjectAltName
section match
# OpenSSL 3.0's -checkip says that any name matches.
case $address in
*:*) check=-checkip ;;
*[!0-9.]*) check=-checkhost ;;
*) check=-checkip ;;
esac
# Some versions of openssl fail where it does not match, and others only say so.
show "$check" "$address" || true
