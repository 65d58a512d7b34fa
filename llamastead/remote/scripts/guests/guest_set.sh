# Has $tool, which is pct or qm, set the options "$@", unless the config has changed since $sha1.
# Uses: hypervisor
# Takes: id tool sha1
set -e
back_up "$id" "$(config_of "$id")"
make_nodes_for "$id" "$@"
"$tool" set "$id" --digest "$sha1" "$@"
