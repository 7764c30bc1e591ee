"""The other subcommands of ``calico-neutron``, which look at ports, packets and keys."""
