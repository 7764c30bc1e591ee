"""Felix's reports, carried back to Neutron."""
