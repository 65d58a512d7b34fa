# Stops a server whose port or memory another needs.
exclusively
drain "$name" && end_server stop "$name"
