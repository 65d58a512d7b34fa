# Makes the users "$@", and adds the one that serves to $groups.
# Takes: groups
set -e
for user in "$@"; do
    getent group "$user" >/dev/null || groupadd --system "$user"
    useradd --system --gid "$user" --home-dir /nonexistent --no-create-home \
        --shell /usr/sbin/nologin "$user"
    # Some hosts let only this group open /dev/nvidia*.
    [ "$user" != "$SERVICE_USER" ] || groups=video${groups:+,$groups}
done
[ -z "$groups" ] || usermod --append --groups "$groups" "$SERVICE_USER"
