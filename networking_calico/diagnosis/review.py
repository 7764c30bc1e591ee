"""Judge what is stored by the rules that the API applies to a tenant's request.

Neutron doesn't record who made an object, so an administrator's objects are listed too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from networking_calico.config import Settings
from networking_calico.db.database import Database, Query, Snapshot
from networking_calico.model import grants
from networking_calico.model.grants import Grants, Range
from networking_calico.sources import ranges
from networking_calico.sources import schema as s


class Finding(NamedTuple):
    project_id: str
    object_type: str
    id: str
    network_id: str
    problem: str


def review(database: Database, settings: Settings) -> list[Finding]:
    with database.snapshot() as snapshot:
        every = ranges.read_ranges(snapshot, None)
        routed = ranges.routed_networks(snapshot, {each.network_id for each in every})
        subnets = [each for each in every if each.network_id in routed]
        found = {
            *_of_subnets(snapshot, subnets, settings),
            *_of_addresses(snapshot, subnets),
            *_of_shares(snapshot),
        }
    return sorted(found)


def _of_subnets(snapshot: Snapshot, subnets: list[Range], settings: Settings) -> Iterator[Finding]:
    granted = Grants(settings.tenant_ranges, ranges.shared_pools(snapshot))
    # A subnet with no project is Neutron's own, for L3 HA routers.
    owned = [subnet for subnet in subnets if subnet.project_id]
    overlaps = grants.overlaps_among(owned) if settings.refuses_overlaps else {}
    for subnet in owned:
        refusals = [granted.why_ungranted(subnet), grants.why_bad_gateway(subnet)]
        if settings.refuses_overlaps:
            refusals.append(granted.why_pool_is_needed(subnet))
        problems = [refusal.problem for refusal in refusals if refusal]
        if other := overlaps.get(subnet.id):
            problems.append(f"{subnet.prefix} overlaps subnet {other.id}, {other.prefix}")
        for problem in problems:
            yield Finding(subnet.project_id, "subnet", subnet.id, subnet.network_id, problem)


def _of_addresses(snapshot: Snapshot, subnets: list[Range]) -> Iterator[Finding]:
    allocations = ranges.read_allocations(snapshot, ranges.BY_SUBNET, {each.id for each in subnets})
    for each, (problem, _) in ranges.reserved_among(snapshot, allocations):
        holder = (
            ("floating_ip", each.floating_ip_id) if each.floating_ip_id else ("port", each.port_id)
        )
        yield Finding(each.project_id, *holder, each.network_id, problem)
    pairs = ranges.read_pairs(snapshot, ranges.PAIRS_BY_PORT, None)
    for pair, (problem, _) in ranges.bad_pairs_among(snapshot, pairs):
        yield Finding(pair.project_id, "port", pair.port_id, pair.network_id, problem)


def _of_shares(snapshot: Snapshot) -> Iterator[Finding]:
    for object_type, table, shares in (
        ("network", s.networks, s.network_shares),
        ("subnet_pool", s.pools, s.pool_shares),
    ):
        owners = Query(sa.select(table.c.id, table.c.project_id))
        for object_id, target in ranges.false_wildcards(snapshot, shares, None):
            [(_, project_id)] = snapshot.rows(owners, {object_id})
            problem = f"it is shared with {target!r}, which Neutron takes for everyone"
            network_id = object_id if table is s.networks else ""
            yield Finding(project_id or "", object_type, object_id, network_id, problem)
