"""Queries about who may have an address, and who has it: subnets, shares, pools and pairs."""

import ipaddress
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.sql.expression import TableClause

from networking_calico.db.database import Ids, Query, Snapshot
from networking_calico.model import addresses, bindings, ownership
from networking_calico.model.ownership import Allotment, Range, Refusal, SharedPool
from networking_calico.sources import relations
from networking_calico.sources import schema as s

EXTERNAL = "access_as_external"  # the action of a share that lets a project have floating IPs

_RANGES = Query(
    sa.select(
        *(s.subnets.c[name] for name in ("network_id", "id", "project_id", "cidr", "gateway_ip")),
        *(s.subnets.c.subnetpool_id, s.attributes.c.created_at, s.attributes.c.id.label("serial")),
    )
    .join_from(s.subnets, s.attributes, s.attributes.c.id == s.subnets.c.standard_attr_id)
    .where(s.subnets.c.cidr != addresses.UNDELEGATED_PREFIX)
)
_SEGMENT_TYPES = Query(sa.select(s.segments.c.network_id, s.segments.c.network_type))
_EXTERNAL_NETWORKS = Query(
    sa.select(s.network_shares.c.object_id).where(s.network_shares.c.action == EXTERNAL)
)
_WILDCARD_SHARES = {
    table: Query(
        sa.select(table.c.object_id, table.c.target_project).where(
            table.c.target_project == s.EVERYONE
        )
    )
    for table in (s.network_shares, s.pool_shares)
}
_POOLS = Query(sa.select(s.pools.c.id, s.pools.c.name, s.pools.c.is_default))
_POOL_PREFIXES = Query(sa.select(s.pool_prefixes.c.subnetpool_id, s.pool_prefixes.c.cidr))
_SUBNET_OWNERS = Query(
    sa.select(
        *(s.subnets.c[name] for name in ("id", "cidr", "gateway_ip", "ipv6_address_mode")),
        *(s.subnets.c.project_id, s.networks.c.project_id.label("of_network")),
    ).outerjoin_from(s.subnets, s.networks, s.networks.c.id == s.subnets.c.network_id)
)
_ALLOCATION_POOLS = Query(
    sa.select(*(s.allocation_pools.c[name] for name in ("subnet_id", "first_ip", "last_ip")))
)
_ALLOCATED = (
    sa.select(
        *(s.allocations.c.ip_address, s.allocations.c.subnet_id, s.ports.c.network_id),
        sa.func.coalesce(s.floating_ips.c.project_id, s.ports.c.project_id, ""),
        *(s.ports.c.id, s.ports.c.device_owner, s.floating_ips.c.id.label("floating_ip_id")),
    )
    .select_from(
        s.allocations_with_floating_ips.join(s.ports, s.ports.c.id == s.allocations.c.port_id)
    )
    .where(s.is_real_allocation)
)
BY_ADDRESS, BY_SUBNET, BY_PORT = (
    Query(_ALLOCATED.with_only_columns(key.label("wanted"), *_ALLOCATED.selected_columns))
    for key in (s.allocations.c.ip_address, s.allocations.c.subnet_id, s.allocations.c.port_id)
)
_PAIRS = sa.select(
    s.ports.c.network_id, s.ports.c.id, s.ports.c.project_id, s.address_pairs.c.ip_address
).where(s.address_pairs.c.port_id == s.ports.c.id)
PAIRS_BY_NETWORK, PAIRS_BY_PORT = (
    Query(_PAIRS.with_only_columns(key.label("wanted"), *_PAIRS.selected_columns))
    for key in (s.ports.c.network_id, s.ports.c.id)
)
# In these modes Neutron derives each address from the port's MAC, whatever the allocation pools.
_AUTOMATIC_MODES = ("slaac", "dhcpv6-stateless")


class Allocation(NamedTuple):
    """A fixed or a floating IP."""

    address: str
    subnet_id: str
    network_id: str
    project_id: str
    port_id: str
    device_owner: str
    floating_ip_id: str | None

    @property
    def is_routable(self) -> bool:
        """False for the address of a router or a DHCP server, which Calico never routes."""
        return bool(self.floating_ip_id) or not bindings.is_network_device(self.device_owner)


class AddressPair(NamedTuple):
    network_id: str
    port_id: str
    project_id: str
    address: str


def read_ranges(snapshot: Snapshot, network_ids: Ids) -> list[Range]:
    """The networks' subnets, except those that wait for prefix delegation."""
    return [
        Range(
            subnet_id,
            network_id,
            project_id or "",
            ipaddress.ip_network(cidr, strict=False),
            gateway_ip,
            pool_id,
            (str(created_at or ""), serial),
        )
        for network_id, subnet_id, project_id, cidr, gateway_ip, pool_id, created_at, serial in (
            snapshot.rows(_RANGES, network_ids)
        )
    ]


def unbindable_networks(snapshot: Snapshot, network_ids: Collection[str]) -> set[str]:
    """The networks that have segments, all of types that Calico can't bind."""
    types = relations.members(snapshot, _SEGMENT_TYPES, network_ids)
    return {each for each, own in types.items() if own.isdisjoint(bindings.NETWORK_TYPES)}


def routed_networks(snapshot: Snapshot, network_ids: Collection[str]) -> set[str]:
    """The networks that are in Calico's address space: all but those known to be outside it.

    An external network is inside whatever its type, since Calico routes its floating IPs.
    """
    unbindable = unbindable_networks(snapshot, network_ids)
    external = {each for (each,) in snapshot.rows(_EXTERNAL_NETWORKS, unbindable)}
    return set(network_ids) - (unbindable - external)


def shared_with_everyone(snapshot: Snapshot, shares: TableClause, ids: Ids) -> set[str]:
    """The networks or the pools, according to the table, that are open to every project."""
    rows = snapshot.rows(_WILDCARD_SHARES[shares], ids)
    return {object_id for object_id, target in rows if target == s.EVERYONE}


def false_wildcards(snapshot: Snapshot, shares: TableClause, ids: Ids) -> set[tuple[str, str]]:
    """The object and the target of each share that only the database takes for one with everyone.

    Neutron's policy keeps the target "*" to administrators, but up to 28.0.1 not "* ".
    """
    rows = snapshot.rows(_WILDCARD_SHARES[shares], ids)
    return {(object_id, target) for object_id, target in rows if target != s.EVERYONE}


def shared_pools(snapshot: Snapshot) -> dict[str, SharedPool]:
    ids = shared_with_everyone(snapshot, s.pool_shares, None)
    prefixes = defaultdict(list)
    for pool_id, cidr in snapshot.rows(_POOL_PREFIXES, ids):
        prefixes[pool_id].append(ipaddress.ip_network(cidr, strict=False))
    return {
        pool_id: SharedPool(name or "", bool(is_default), prefixes[pool_id])
        for pool_id, name, is_default in snapshot.rows(_POOLS, ids)
    }


def read_allotments(snapshot: Snapshot, subnet_ids: Collection[str]) -> dict[str, Allotment]:
    pools, found = snapshot.grouped(_ALLOCATION_POOLS, subnet_ids), {}
    for subnet_id, cidr, gateway_ip, mode, *owners in snapshot.rows(_SUBNET_OWNERS, subnet_ids):
        prefix = ipaddress.ip_network(cidr, strict=False)
        whole = [(str(prefix[0]), str(prefix[-1]))]
        own = whole if mode in _AUTOMATIC_MODES else pools.get(subnet_id, ())
        found[subnet_id] = Allotment(subnet_id, owners, gateway_ip, own)
    return found


def read_allocations(snapshot: Snapshot, by: Query, wanted: Collection[str]) -> list[Allocation]:
    """``by`` is BY_ADDRESS, BY_SUBNET or BY_PORT. Other address spaces are left out."""
    found = [Allocation._make(row[1:]) for row in snapshot.rows(by, wanted)]
    routed = routed_networks(snapshot, {each.network_id for each in found})
    return [each for each in found if each.network_id in routed]


def is_held_elsewhere(snapshot: Snapshot, address: str, subnet_id: str) -> bool:
    """Whether an address of this subnet is a fixed or a floating IP in another subnet."""
    holders = read_allocations(snapshot, BY_ADDRESS, {address})
    if not any(each.is_routable and each.subnet_id != subnet_id for each in holders):
        return False
    network_ids = relations.follow(snapshot, relations.NETWORK_OF_SUBNET, {subnet_id})
    return bool(routed_networks(snapshot, network_ids))


def read_pairs(snapshot: Snapshot, by: Query, wanted: Ids) -> set[AddressPair]:
    """``by`` is PAIRS_BY_NETWORK or PAIRS_BY_PORT. Wide pairs have no effect, and are left out."""
    return {
        AddressPair(network_id, port_id, project_id or "", address)
        for _, network_id, port_id, project_id, text in snapshot.rows(by, wanted)
        if (address := addresses.single(text))
    }


def reserved_among(
    snapshot: Snapshot, allocations: Collection[Allocation]
) -> Iterator[tuple[Allocation, Refusal]]:
    """The fixed and floating IPs that a tenant may not have, each with the reason."""
    allotments = read_allotments(snapshot, {each.subnet_id for each in allocations})
    for each in allocations:
        allotment = allotments[each.subnet_id]
        if each.is_routable and (refusal := allotment.why_reserved(each.address, each.project_id)):
            yield each, refusal


def bad_pairs_among(
    snapshot: Snapshot, pairs: Collection[AddressPair]
) -> Iterator[tuple[AddressPair, Refusal]]:
    """The address pairs that a tenant may not have, each with the reason."""
    routed = routed_networks(snapshot, {each.network_id for each in pairs})
    subnets = _by_network(read_ranges(snapshot, routed))
    subnet_of = {
        pair: next((each.id for each in subnets[pair.network_id] if each.holds(pair.address)), "")
        for pair in pairs
        if pair.network_id in routed
    }
    allotments = read_allotments(snapshot, set(subnet_of.values()))
    owners = defaultdict(set)
    for each in read_allocations(snapshot, BY_ADDRESS, {pair.address for pair in subnet_of}):
        owners[each.address].add(each.project_id)
    for pair, subnet_id in sorted(subnet_of.items()):
        subnet, others = allotments.get(subnet_id), owners[pair.address]
        if refusal := ownership.why_bad_pair(pair.address, pair.project_id, subnet, others):
            yield pair, refusal


def _by_network(subnets: Iterable[Range]) -> dict[str, list[Range]]:
    found = defaultdict(list)
    for each in subnets:
        found[each.network_id].append(each)
    return found


def routed_ranges(snapshot: Snapshot) -> list[Range]:
    """All the cloud's subnets, but for those of networks that Calico doesn't route."""
    every = read_ranges(snapshot, None)
    routed = routed_networks(snapshot, {each.network_id for each in every})
    return [each for each in every if each.network_id in routed]


def network_types(snapshot: Snapshot, network_id: str) -> set[str]:
    return {network_type for _, network_type in snapshot.rows(_SEGMENT_TYPES, {network_id})}
