# Frees the host at once, where no process lives as long as the connection.
rm -f "$LEASE.beat"
