# Stops a server whose port or memory another needs.
# Uses: drain leases units
# Takes: name
exclusively
drain "$name" && end_server stop "$name"
