# Up to $count entries of the journal that "$@" selects, newest first. After the first, those that
# match $leave_out do not count. One more follows, if an earlier one has the text $context.
# Takes: count leave_out context
command -v journalctl >/dev/null || { echo "this host has no journalctl"; exit 1; }
journalctl --sync 2>/dev/null
journalctl --reverse "$@" 2>/dev/null | { sed -u 1q; grep -avE -e "$leave_out"; } |
    awk -v count="$count" -v context="$context" '
        NR <= count { print; next }
        context == "" { exit }
        index($0, context) { print; exit }'
