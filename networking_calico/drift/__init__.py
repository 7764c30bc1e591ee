"""Keys of ours that something else has changed in etcd: notice them, and put them right."""
