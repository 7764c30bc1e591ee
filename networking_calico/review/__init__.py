"""List the subnets, gateways and address pairs that a tenant could not make today."""
