"""IP protocols by the names that Neutron accepts.

The table is a copy of neutron-lib's, so that ``calico-resync`` imports nothing of Neutron. A test
checks that the two are equal.
"""

ANY, ICMP, TCP, UDP, ICMPV6, SCTP = 0, 1, 6, 17, 58, 132

NUMBERS = {
    "ah": 51,
    "dccp": 33,
    "egp": 8,
    "esp": 50,
    "gre": 47,
    "hopopt": ANY,
    "icmp": ICMP,
    "icmpv6": ICMPV6,
    "igmp": 2,
    "ip": ANY,
    "ipip": 4,
    "ipv6-encap": 41,
    "ipv6-frag": 44,
    "ipv6-icmp": ICMPV6,
    "ipv6-nonxt": 59,
    "ipv6-opts": 60,
    "ipv6-route": 43,
    "ospf": 89,
    "pgm": 113,
    "rsvp": 46,
    "sctp": SCTP,
    "tcp": TCP,
    "udp": UDP,
    "udplite": 136,
    "vrrp": 112,
}


def number_of(protocol: str | None) -> int | None:
    """None for a protocol that is neither a known name nor a number from 0 to 255."""
    if protocol is None or protocol.lower() == "any":
        return ANY
    if (named := NUMBERS.get(protocol.lower())) is not None:
        return named
    try:
        number = int(protocol)
    except ValueError:
        return None
    return number if 0 <= number <= 255 else None
