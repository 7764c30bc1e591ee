"""Addresses that two endpoints have. Calico has one flat address space, so only one gets each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FIXED_IP, ADDRESS_PAIR, FLOATING_IP = "a fixed IP", "an address pair", "a floating IP"
_PORTS_NAMED = 5


class Claim(NamedTuple):
    """A port with an endpoint has this address."""

    address: str
    port_id: str
    project_id: str
    role: str


class Clash(NamedTuple):
    """The claims to one address that can't all hold, sorted by port."""

    address: str
    claims: tuple[Claim, ...]

    def __str__(self) -> str:
        named = [f"{each.role} of port {each.port_id}" for each in self.claims[:_PORTS_NAMED]]
        more = len(self.claims) - len(named)
        holders = " and ".join(named) + f" (and {more} more)" * bool(more)
        return (
            f"{self.address} is {holders}. Calico has one address space, so one of them takes the "
            "other's traffic, and its access through remote groups"
        )


def find_clashes(claims: Iterable[Claim]) -> Iterator[Clash]:
    """Within one project, only two fixed IPs clash: its VMs may share a virtual address."""
    by_address: dict[str, dict[str, Claim]] = defaultdict(dict)
    # Of one port's claims to an address, that to a fixed IP counts.
    for claim in sorted(claims, key=lambda claim: claim.role == FIXED_IP):
        by_address[claim.address][claim.port_id] = claim
    for address, by_port in sorted(by_address.items()):
        own = sorted(by_port.values())
        if len({claim.project_id for claim in own}) > 1:
            # Each project's first port comes first, so that the message names every side.
            firsts = {claim.project_id: claim for claim in reversed(own)}.values()
            yield Clash(address, tuple(dict.fromkeys([*sorted(firsts), *own])))
        elif len(fixed := tuple(claim for claim in own if claim.role == FIXED_IP)) > 1:
            yield Clash(address, fixed)
