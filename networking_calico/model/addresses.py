"""Addresses, in the forms that Felix accepts."""

import ipaddress
import re
import socket

import netaddr

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# Neutron's placeholder CIDR for every subnet that is waiting for IPv6 prefix delegation.
UNDELEGATED_PREFIX = "::/64"
# What may follow an address of each family, if the text is to stand for that address alone.
_WHOLE_LENGTH = {
    socket.AF_INET: re.compile(r"|/0*32|/255\.255\.255\.255"),
    socket.AF_INET6: re.compile(r"|/0*128"),
}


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
    address, slash, length = text.partition("/")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    if not _WHOLE_LENGTH[family].fullmatch(slash + length):
        return None
    try:
        # A resync does this for every address pair, and ``ipaddress`` is many times slower.
        canonical = socket.inet_ntop(family, socket.inet_pton(family, address))
    except (OSError, ValueError):
        return None
    if family is socket.AF_INET6 and "." in canonical:
        # The C library ends some addresses in dotted form. Spell them as ``parse_prefix`` does.
        prefix = parse_prefix(canonical)
        return str(prefix.network_address) if prefix else None
    return canonical


def host_prefix(address: str) -> str:
    return f"{address}/128" if ":" in address else f"{address}/32"


def with_colons(mac: str) -> str:
    if len(mac) == 17 and mac[2] == ":":
        return mac.lower()
    return str(netaddr.EUI(mac, dialect=netaddr.mac_unix_expanded))
