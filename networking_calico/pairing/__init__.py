"""Keep a database and its etcd paired, and notice when either has gone back in time."""
