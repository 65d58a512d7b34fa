# Makes the users "$@", and adds the one that serves to $groups.
# Takes: groups
set -e
for user in "$@"; do
    getent group "$user" >/dev/null || groupadd --system "$user"
    home=/nonexistent shell=/usr/sbin/nologin
    # SSH starts the worker through its user's shell. That user cannot write to its home.
    [ "$user" != "$WORKER_USER" ] || home=$WORKER shell=/bin/sh
    useradd --system --gid "$user" --home-dir "$home" --no-create-home --shell "$shell" "$user"
    # Some hosts let only this group open /dev/nvidia*.
    [ "$user" != "$SERVICE_USER" ] || groups=video${groups:+,$groups}
done
[ -z "$groups" ] || usermod --append --groups "$groups" "$SERVICE_USER"
