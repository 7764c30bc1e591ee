"""Which ranges, gateways and address pairs a tenant may have.

Calico routes every network in one address space, and policy trusts a packet's source address. So a
tenant that could pick any address could impersonate any other. Each check here returns a
``Refusal``, or None if it passes.
"""

import ipaddress
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import netaddr

from networking_calico.model.addresses import Network
from networking_calico.model.claims import Age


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
