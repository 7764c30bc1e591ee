"""Which addresses a tenant may have, and which port gets an address that several have.

Calico routes every network in one address space, and policy trusts a packet's source address. So a
tenant that could pick any address could impersonate any other. Each ``why_`` check here returns a
``Refusal``, or None if it passes.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import netaddr

from networking_calico.model.addresses import Network
from networking_calico.model.records import Loss, Role

# (created_at, serial number). The serial number orders objects made in the same second.
Age = tuple[str, int]


class Rank(NamedTuple):
    """The lowest rank wins. The fields are compared in order."""

    is_on_unbindable_network: bool = False
    is_pair: bool = False
    is_outside_subnets: bool = False  # a pair in none of its network's subnets
    is_on_private_network: bool = False  # neither shared with every project, nor external to all
    subnet_age: Age = ("", 0)
    port_age: Age = ("", 0)


# Why the winner comes first, for each field of Rank.
_REASONS = (
    "Calico binds that port's network, and not this one's",
    "a fixed or floating IP comes before an address pair",
    "it lies in a subnet of that port's network",
    "that network is open to every project",
    "that subnet is older",
    "that port is older",
)


class Claim(NamedTuple):
    """One port's claim to an address. Only ports that should have an endpoint make claims."""

    address: str
    port_id: str
    project_id: str
    role: Role
    rank: Rank


def losses_by_port(claims: Iterable[Claim]) -> dict[str, tuple[Loss, ...]]:
    """The addresses that each port loses. ``claims`` must hold every claim to each address.

    An address pair in the winner's own project is not lost, so that VMs can share a virtual IP.
    """
    by_address: dict[str, dict[str, Claim]] = defaultdict(dict)
    for claim in sorted(claims, key=lambda claim: (claim.rank, claim.port_id)):
        by_address[claim.address].setdefault(claim.port_id, claim)

    losses = defaultdict(list)
    for address, by_port in sorted(by_address.items()):
        winner, *others = by_port.values()
        for claim in others:
            if claim.project_id != winner.project_id or claim.role is not Role.PAIR:
                reason = _reason(winner.rank, claim.rank)
                loss = Loss(address, claim.role, winner.port_id, winner.role, reason)
                losses[claim.port_id].append(loss)
    return {port_id: tuple(own) for port_id, own in losses.items()}


def taken_away(before: Collection[Claim], after: Iterable[Claim]) -> list[Loss]:
    """The addresses that ports have by the claims ``before``, and lose by those ``after``.

    Two losses are in order, and are left out: a pair's to a fixed or floating IP, and any on a
    network that Calico can't bind.
    """
    lost = {(port, each.address) for port, own in losses_by_port(before).items() for each in own}
    held = {(c.port_id, c.address) for c in before if not c.rank.is_on_unbindable_network} - lost
    return [
        loss
        for port_id, own in losses_by_port(after).items()
        for loss in own
        if (port_id, loss.address) in held
        and (loss.role is not Role.PAIR or loss.winners_role is Role.PAIR)
    ]


def _reason(winner: Rank, loser: Rank) -> str:
    compared = zip(_REASONS, winner, loser, strict=True)
    return next((reason for reason, won, lost in compared if won != lost), _REASONS[-1])


class Range(NamedTuple):
    """A subnet's addresses."""

    id: str
    network_id: str
    project_id: str
    prefix: Network
    gateway_ip: str | None = None
    pool_id: str | None = None
    age: Age = ("", 0)

    def holds(self, address: str) -> bool:
        return ipaddress.ip_address(address) in self.prefix


class Refusal(NamedTuple):
    """Why a request is refused. The tenant reads this, so it names nothing of another project's."""

    problem: str
    cure: str


class SharedPool(NamedTuple):
    name: str
    is_default: bool
    prefixes: Sequence[Network]


class Grants(NamedTuple):
    """The ranges that an operator has given to all tenants."""

    tenant_ranges: Sequence[Network]
    shared_pools: Mapping[str, SharedPool]  # by ID

    def why_ungranted(self, subnet: Range) -> Refusal | None:
        if self._is_from_shared_pool(subnet) or _is_within(subnet.prefix, self.tenant_ranges):
            return None
        ranges = ", ".join(map(str, self.tenant_ranges)) or "none are set"
        how = self._how_to_use_a_pool(subnet.prefix.version)
        return Refusal(
            f"{subnet.prefix} has not been granted to projects",
            "This cloud routes all networks in one address space, so take the subnet from a subnet "
            f"pool that is shared with everyone ({how}), or from [calico] tenant_ranges ({ranges})",
        )

    def why_pool_is_needed(self, subnet: Range) -> Refusal | None:
        """Refuse to overlap a shared pool from outside: the pool would keep offering that block."""
        for pool_id, pool in sorted(self.shared_pools.items()):
            overlaps = any(map(subnet.prefix.overlaps, pool.prefixes))
            if overlaps and not self._is_from_shared_pool(subnet):
                return Refusal(
                    f"{subnet.prefix} overlaps the shared subnet pool {pool_id}",
                    "Take the subnet from that pool, or choose another range",
                )
        return None

    def _is_from_shared_pool(self, subnet: Range) -> bool:
        pool = self.shared_pools.get(subnet.pool_id or "")
        return pool is not None and _is_within(subnet.prefix, pool.prefixes)

    def _how_to_use_a_pool(self, ip_version: int) -> str:
        default_first = sorted(self.shared_pools.items(), key=lambda item: not item[1].is_default)
        for pool_id, pool in default_first:
            if any(each.version == ip_version for each in pool.prefixes):
                flag = (
                    "--use-default-subnet-pool" if pool.is_default else f"--subnet-pool {pool_id}"
                )
                return f"for the pool {pool.name!r}, give {flag} in place of --subnet-range"
        return "there is none yet, so ask an administrator"


class Allotment(NamedTuple):
    """The addresses of a subnet that any project on its network may have."""

    subnet_id: str
    owners: Collection[str]  # the subnet's project and its network's, which may have any address
    gateway_ip: str | None
    pools: Sequence[tuple[str, str]]  # the first and the last address of each allocation pool

    def why_reserved(self, address: str, project_id: str) -> Refusal | None:
        """The rest of the subnet is its owner's, who may use it for routers or other machines."""
        is_in_pool = any(
            netaddr.IPAddress(address) in netaddr.IPRange(*each) for each in self.pools
        )
        if project_id in self.owners or (is_in_pool and address != self.gateway_ip):
            return None
        place = "the gateway" if address == self.gateway_ip else "outside the allocation pools"
        return Refusal(
            f"{address} is {place} of subnet {self.subnet_id}, which is another project's",
            "Choose an address in the subnet's allocation pools, or let Neutron choose one",
        )


def why_bad_gateway(subnet: Range) -> Refusal | None:
    """Calico's DHCP agent gives the gateway's address to the compute host."""
    if not subnet.gateway_ip or subnet.holds(subnet.gateway_ip):
        return None
    gateway = ipaddress.ip_address(subnet.gateway_ip)
    if gateway.version == subnet.prefix.version == 6 and gateway.is_link_local:
        return None
    return Refusal(
        f"Gateway {gateway} is outside {subnet.prefix}",
        "Choose an address in the subnet, an IPv6 link-local one, or no gateway",
    )


def why_bad_pair(
    address: str, project_id: str, subnet: Allotment | None, owners: Iterable[str]
) -> Refusal | None:
    """``subnet`` is that of the port's network around the address. ``owners`` have it now."""
    if subnet is None:
        return Refusal(
            f"Address pair {address} is in none of the subnets of the port's network",
            "Choose an address in one of them, or ask an administrator to add the pair",
        )
    if any(owner != project_id for owner in owners):
        return Refusal(
            f"Address pair {address} is in use outside the port's project",
            "Choose a free address, or that of one of the project's own ports",
        )
    return subnet.why_reserved(address, project_id)


def overlaps_among(subnets: Iterable[Range]) -> dict[str, Range]:
    """Map the ID of each subnet that overlaps one on another network to one such subnet."""
    found: dict[str, Range] = {}
    enclosing: list[Range] = []
    # Overlapping prefixes are nested, so in this order each comes after those that contain it.
    for subnet in sorted(subnets, key=lambda each: (each.prefix.version, each.prefix, each.age)):
        while enclosing and not enclosing[-1].prefix.overlaps(subnet.prefix):
            enclosing.pop()
        for outer in enclosing:
            if outer.network_id != subnet.network_id:
                found.setdefault(subnet.id, outer)
                found.setdefault(outer.id, subnet)
        enclosing.append(subnet)
    return found


def _is_within(prefix: Network, ranges: Iterable[Network]) -> bool:
    """Ranges that adjoin count as one."""
    of_family = [each for each in ranges if each.version == prefix.version]
    merged = ipaddress.collapse_addresses(of_family)  # type: ignore[type-var]
    return any(prefix.subnet_of(each) for each in merged)  # type: ignore[arg-type]
