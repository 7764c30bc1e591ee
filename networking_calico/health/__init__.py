"""``calico-neutron status``: is the cloud healthy?"""
