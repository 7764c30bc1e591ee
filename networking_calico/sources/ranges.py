"""Queries about who owns an address: subnets, shared pools, pairs and bindable networks."""

import ipaddress
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from networking_calico.db.database import Ids, Query, Snapshot
from networking_calico.model import addresses, bindings
from networking_calico.model.grants import Range
from networking_calico.sources import schema as s

_RANGES = Query(
    sa.select(
        *(s.subnets.c[name] for name in ("network_id", "id", "project_id", "cidr", "gateway_ip")),
        *(s.subnets.c.subnetpool_id, s.attributes.c.created_at, s.attributes.c.id.label("serial")),
    )
    .join_from(s.subnets, s.attributes, s.attributes.c.id == s.subnets.c.standard_attr_id)
    .where(s.subnets.c.cidr != addresses.UNDELEGATED_PREFIX)
)
_IS_BINDABLE = s.segments.c.network_type.in_(bindings.NETWORK_TYPES)
_BINDABLE_NETWORKS = Query(sa.select(s.segments.c.network_id).where(_IS_BINDABLE))
_PUBLIC_NETWORKS = Query(
    sa.select(s.network_shares.c.object_id).where(s.network_shares.c.target_project == s.EVERYONE)
)
_SHARED_POOLS = Query(
    sa.select(s.pool_prefixes.c.subnetpool_id, s.pool_prefixes.c.cidr).where(
        s.pool_shares.c.object_id == s.pool_prefixes.c.subnetpool_id,
        s.pool_shares.c.target_project == s.EVERYONE,
    )
)
_IS_SHARED_POOL = Query(
    sa.select(s.pool_shares.c.object_id).where(s.pool_shares.c.target_project == s.EVERYONE)
)
_OWNERS = Query(
    sa.select(
        s.allocations.c.ip_address,
        sa.func.coalesce(s.floating_ips.c.project_id, s.ports.c.project_id, ""),
    )
    .select_from(
        s.allocations_with_floating_ips.join(s.ports, s.ports.c.id == s.allocations.c.port_id)
    )
    .where(sa.exists().where(s.segments.c.network_id == s.ports.c.network_id, _IS_BINDABLE))
)
_PAIRS = Query(
    sa.select(
        s.ports.c.network_id, s.ports.c.id, s.ports.c.project_id, s.address_pairs.c.ip_address
    ).where(s.address_pairs.c.port_id == s.ports.c.id)
)


class Pair(NamedTuple):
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


def bindable_networks(snapshot: Snapshot, network_ids: Ids) -> set[str]:
    """The networks with a segment that Calico can bind. Others are outside its address space."""
    return {network_id for (network_id,) in snapshot.rows(_BINDABLE_NETWORKS, network_ids)}


def public_networks(snapshot: Snapshot, network_ids: Ids) -> set[str]:
    """The networks that an administrator has shared with, or made external to, every project."""
    return {network_id for (network_id,) in snapshot.rows(_PUBLIC_NETWORKS, network_ids)}


def shared_pools(snapshot: Snapshot) -> dict[str, list[addresses.Network]]:
    """The prefixes of each subnet pool that is shared with every project."""
    pools = defaultdict(list)
    for pool_id, cidr in snapshot.rows(_SHARED_POOLS, None):
        pools[pool_id].append(ipaddress.ip_network(cidr, strict=False))
    return dict(pools)


def is_shared_pool(snapshot: Snapshot, pool_id: str) -> bool:
    return bool(snapshot.rows(_IS_SHARED_POOL, {pool_id}))


def owners_of(snapshot: Snapshot, wanted: Collection[str]) -> dict[str, set[str]]:
    """The projects that have each address as a fixed or a floating IP."""
    found = snapshot.grouped(_OWNERS, wanted)
    return {address: {owner for (owner,) in found.get(address, ())} for address in wanted}


def read_pairs(snapshot: Snapshot, network_ids: Ids) -> list[Pair]:
    """The networks' address pairs that are one address each."""
    return [
        Pair(network_id, port_id, project_id or "", address)
        for network_id, port_id, project_id, text in snapshot.rows(_PAIRS, network_ids)
        if (address := addresses.single(text))
    ]
