# Asks $url, with any $body, and shows the reply and then its status.
# Takes: url key_file body seconds
set -- -m "$seconds" -w "\n$boundary code\n%{http_code}"
[ -z "$body" ] || set -- "$@" -H 'Content-Type: application/json' --data-binary @/dev/fd/4
# A long prompt would not fit on a command line.
printf %s "$body" | ask_with_key "$key_file" "$@" "$url" 4<&0
exit 0
