"""A real OpenStack control plane on loopback. tools/test-openstack installs what it needs."""
