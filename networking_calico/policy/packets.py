"""The first packet of a connection."""

from typing import NamedTuple

from networking_calico.model import protocols

WITH_PORTS = (protocols.TCP, protocols.UDP, protocols.SCTP)
PINGS = (protocols.ICMP, protocols.ICMPV6)


class Packet(NamedTuple):
    """The addresses are canonical, and of one family. An ICMP packet is a ping."""

    source: str
    destination: str
    protocol: int
    port: int | None = None  # the destination's; None if it may be any

    @property
    def version(self) -> int:
        return 6 if ":" in self.source else 4

    @property
    def icmp_type(self) -> int:
        return 128 if self.protocol == protocols.ICMPV6 else 8


def packet_of(source: str, destination: str, protocol: int, port: int | None) -> Packet:
    """Either number for ICMP stands for the ICMP of the addresses' family."""
    if protocol in PINGS:
        protocol = protocols.ICMPV6 if ":" in source else protocols.ICMP
    return Packet(source, destination, protocol, port)
