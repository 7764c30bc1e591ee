"""Notice that etcd, or Neutron's database, has gone back in time, and recover from that."""
