"""Bring a scope in etcd into line with Neutron. Hooks, workers and resyncs all use this."""
