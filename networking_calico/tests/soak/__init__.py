"""tools/soak: API load and faults at once, after which etcd must equal Neutron by itself."""
