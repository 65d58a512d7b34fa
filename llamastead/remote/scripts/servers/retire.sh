# Uses: leases units
# Takes: name
exclusively
retire "$name"
