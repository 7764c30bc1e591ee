"""A Neutron ML2 driver that keeps Calico's etcd datastore equal to Neutron's database."""
