"""Pure translation from Neutron records to Calico resources. No I/O."""
