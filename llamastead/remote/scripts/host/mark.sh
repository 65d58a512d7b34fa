# Notes whose host this is, its models folders, and which models it needs ("$@").
# Uses: store variables
# Takes: owner folders tells old_name
set -e
[ -z "$owner" ] || printf '%s\n' "$owner" | put "$OWNER" 644
printf '%s\n' "$folders" | put "$MODEL_FOLDERS" 644
[ -z "$tells" ] || { mkdir -p -- "$models_dir" && write_use_list "$@"; }
# shellcheck disable=SC2034
[ -z "$old_name" ] || (host_name=$old_name && rm -f -- "$(use_list)" 2>/dev/null) || true
for file in $(exposed_files); do
    case $file in
        *.json) chmod 600 "$file" ;;
        *) chgrp "$SERVICE_USER" "$file" && chmod 750 "$file" ;;
    esac
done
