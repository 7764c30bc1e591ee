"""The DHCP agent, with real dnsmasq and real clients. tools/test-dhcp runs these."""
