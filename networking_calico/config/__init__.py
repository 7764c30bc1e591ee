"""The ``[calico]`` options, and Neutron's config files."""
