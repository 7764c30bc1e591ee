"""Work out which pending rows a transaction of Neutron's calls for, inside that transaction."""
