"""All that runs inside Neutron."""
