"""Changes that Neutron has committed and etcd may not have yet."""
