"""``calico-resync`` and ``calico-neutron``, with the set-up that they share."""
