# Uses: gateways leases
exclusively
remove_gateway
