"""Our tables, for ``neutron-db-manage``."""
