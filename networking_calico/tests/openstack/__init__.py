"""The driver among real OpenStack services. tools/test-openstack runs these."""
