# The gateway's certificate, which is public, and when it expires.
# Takes: cert
openssl x509 -in "$cert"
section expires
date -u +%s -d "$(openssl x509 -in "$cert" -noout -enddate | cut -d= -f2)"
section now
date +%s
