"""``calico-neutron review`` and ``select``, with their text and JSON."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from networking_calico.config.settings import Settings
from networking_calico.db.database import Database, Query, Snapshot
from networking_calico.etcd.store import Store
from networking_calico.mirror.ports import scan_endpoints
from networking_calico.model import labels, ownership
from networking_calico.model.keys import Keyspace
from networking_calico.model.ownership import Grants, Range
from networking_calico.model.resources import Json
from networking_calico.policy.selectors import Selector
from networking_calico.reconciler.reconciler import again_if_etcd_moved_on
from networking_calico.sources import ranges
from networking_calico.sources import schema as s
from networking_calico.util.text import printable

_HEADINGS = ("PORT", "SERVER", "HOST", "PROJECT", "ADDRESSES", "FLOATING IPS")


class ReviewItem(NamedTuple):
    project_id: str
    object_type: str
    id: str
    network_id: str
    problem: str


def review(database: Database, settings: Settings) -> list[ReviewItem]:
    with database.snapshot() as snapshot:
        subnets = ranges.routed_ranges(snapshot)
        found = {
            *_of_subnets(snapshot, subnets, settings),
            *_of_addresses(snapshot, subnets),
            *_of_shares(snapshot),
        }
    return sorted(found)


def _of_subnets(
    snapshot: Snapshot, subnets: list[Range], settings: Settings
) -> Iterator[ReviewItem]:
    granted = Grants(settings.tenant_ranges, ranges.shared_pools(snapshot))
    # A subnet with no project is Neutron's own, for L3 HA routers.
    owned = [subnet for subnet in subnets if subnet.project_id]
    overlaps = ownership.overlaps_among(owned) if settings.refuses_overlaps else {}
    for subnet in owned:
        refusals = [granted.why_ungranted(subnet), ownership.why_bad_gateway(subnet)]
        if settings.refuses_overlaps:
            refusals.append(granted.why_pool_is_needed(subnet))
        problems = [refusal.problem for refusal in refusals if refusal]
        if other := overlaps.get(subnet.id):
            problems.append(f"{subnet.prefix} overlaps subnet {other.id}, {other.prefix}")
        for problem in problems:
            yield ReviewItem(subnet.project_id, "subnet", subnet.id, subnet.network_id, problem)


def _of_addresses(snapshot: Snapshot, subnets: list[Range]) -> Iterator[ReviewItem]:
    allocations = ranges.read_allocations(snapshot, ranges.BY_SUBNET, {each.id for each in subnets})
    for each, (problem, _) in ranges.reserved_among(snapshot, allocations):
        holder = (
            ("floating_ip", each.floating_ip_id) if each.floating_ip_id else ("port", each.port_id)
        )
        yield ReviewItem(each.project_id, *holder, each.network_id, problem)
    pairs = ranges.read_pairs(snapshot, ranges.PAIRS_BY_PORT, None)
    for pair, (problem, _) in ranges.bad_pairs_among(snapshot, pairs):
        yield ReviewItem(pair.project_id, "port", pair.port_id, pair.network_id, problem)


def _of_shares(snapshot: Snapshot) -> Iterator[ReviewItem]:
    for object_type, table, shares in (
        ("network", s.networks, s.network_shares),
        ("subnet_pool", s.pools, s.pool_shares),
    ):
        owners = Query(sa.select(table.c.id, table.c.project_id))
        for object_id, target in ranges.false_wildcards(snapshot, shares, None):
            [(_, project_id)] = snapshot.rows(owners, {object_id})
            problem = f"it is shared with {target!r}, which Neutron takes for everyone"
            network_id = object_id if table is s.networks else ""
            yield ReviewItem(project_id or "", object_type, object_id, network_id, problem)


def review_as_text(findings: Sequence[ReviewItem]) -> str:
    if not findings:
        return "Nothing to review: a tenant could make every subnet, address and share.\n"
    lines = []
    for project_id, own in itertools.groupby(findings, lambda each: each.project_id):
        lines.append(f"Project {project_id or '(none)'}")
        lines += (f"  {each.object_type} {each.id}: {each.problem}" for each in own)
        lines.append("")
    lines.append(f"{len(findings)} to review. Keep only those that an administrator approves of.")
    return "\n".join(map(printable, lines)) + "\n"


def review_as_json(findings: Sequence[ReviewItem]) -> Json:
    return {"findings": [finding._asdict() for finding in findings]}


class Picked(NamedTuple):
    """Only what is shown is kept, as a selector may pick every port of the cloud."""

    id: str
    server_id: str
    host: str
    project_id: str | None
    project_name: str | None
    addresses: list[str]
    floating_ips: list[str]


@again_if_etcd_moved_on
def select(selector: Selector, store: Store, keyspace: Keyspace) -> list[Picked]:
    """In the order of their keys, which is by host. A port that migrates is there twice."""
    found = []
    for each in scan_endpoints(store, keyspace.endpoints.prefix, store.revision()):
        # Felix ignores an endpoint whose value or name it can't read.
        is_picked = each.document and each.has_readable_labels and selector.matches(each.labels)
        if is_picked and (ids := each.ids):
            host, server_id, port_id = ids
            addresses = [net.removesuffix("/128" if ":" in net else "/32") for net in each.nets]
            project = each.labels.get(labels.PROJECT_ID), each.labels.get(labels.PROJECT_NAME)
            found.append(
                Picked(port_id, server_id, host, *project, addresses, list(each.floating_ips))
            )
    return found


def selection_as_text(ports: Sequence[Picked]) -> str:
    if not ports:
        return "The selector picks no VM.\n"
    rows = [_HEADINGS, *(tuple(map(printable, _row(each))) for each in ports)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    port_ids, server_ids = {each.id for each in ports}, {each.server_id for each in ports}
    return "\n".join([*lines, "", f"Ports: {len(port_ids)}. Servers: {len(server_ids)}.\n"])


def selection_as_json(selector: str, ports: Sequence[Picked]) -> Json:
    return {"selector": selector, "ports": [each._asdict() for each in ports]}


def _row(port: Picked) -> tuple[str, ...]:
    project = port.project_name or port.project_id or ""
    addresses = (", ".join(each) for each in (port.addresses, port.floating_ips))
    return port.id, port.server_id, port.host, project, *addresses
