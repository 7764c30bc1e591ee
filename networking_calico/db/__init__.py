"""The tables that we keep in Neutron's database."""
