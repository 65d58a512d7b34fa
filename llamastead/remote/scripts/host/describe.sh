# What a report needs beyond the survey. "$@" is DKMS's logs, and $build one that is not there.
# Takes: build
exec 2>/dev/null
errors() { grep -ahiE 'error|fatal|killed' "$@" | cut -c1-300 | head -n 12; }

section names; uname -n; timeout 5 hostname --fqdn
section cpu; lscpu | sed -n '/^ *Model name:/{s/[^:]*: *//p;q}'
section build; [ -z "$build" ] || errors "$LOGS/build-$build.log"
section dkms; [ $# = 0 ] || errors "$@"
section kernel; dmesg --notime | grep -aE 'NVRM: (Xid|.*(fail|fallen))' | cut -c1-300 | tail -n 8
exit 0
