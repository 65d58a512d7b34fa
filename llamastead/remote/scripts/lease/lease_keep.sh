# Uses: leases
beat
