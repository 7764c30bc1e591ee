"""Addresses, in the forms that Felix accepts."""

import ipaddress

import netaddr

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# Neutron's placeholder CIDR for every subnet that is waiting for IPv6 prefix delegation.
UNDELEGATED_PREFIX = "::/64"


def parse_prefix(text: str) -> Network | None:
    """The masked prefix; None for text that Felix would refuse or read in another family."""
    if "%" in text:
        return None
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError:
        return None
    if isinstance(network, ipaddress.IPv6Network) and network.network_address.ipv4_mapped:
        return None
    return network


def single(text: str) -> str | None:
    """The canonical form of an address, or of a /32 or /128 prefix. None for any other text."""
    prefix = parse_prefix(text)
    return str(prefix.network_address) if prefix and prefix.num_addresses == 1 else None


def host_prefix(address: str) -> str:
    return f"{address}/128" if ":" in address else f"{address}/32"


def with_colons(mac: str) -> str:
    if len(mac) == 17 and mac[2] == ":":
        return mac.lower()
    return str(netaddr.EUI(mac, dialect=netaddr.mac_unix_expanded))
