"""``calico-dhcp-agent``: serves DHCP, router advertisements and DNS to one host's VMs."""
