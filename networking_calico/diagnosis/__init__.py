"""``calico-neutron``: is the control plane healthy, why is a VM offline, whose address is whose."""
