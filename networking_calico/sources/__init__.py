"""Where the truth is read: Neutron's tables and Keystone."""
