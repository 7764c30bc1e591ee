"""Judge what is stored by the rules that the API applies to a tenant's request.

Neutron doesn't record who made an object, so an administrator's objects are listed too.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from networking_calico.config import Settings
from networking_calico.db.database import Database, Snapshot
from networking_calico.model import grants
from networking_calico.model.grants import Grants, Range
from networking_calico.sources import ranges


class Finding(NamedTuple):
    project_id: str
    object_type: str
    id: str
    network_id: str
    problem: str


def review(database: Database, settings: Settings) -> list[Finding]:
    with database.snapshot() as snapshot:
        bindable = ranges.bindable_networks(snapshot, None)
        subnets = ranges.read_ranges(snapshot, bindable)
        granted = Grants(settings.tenant_ranges, ranges.shared_pools(snapshot))
        return sorted({*_of_subnets(subnets, granted), *_of_pairs(snapshot, bindable, subnets)})


def _of_subnets(subnets: list[Range], granted: Grants) -> Iterator[Finding]:
    # A subnet with no project is Neutron's own, for L3 HA routers.
    owned = [subnet for subnet in subnets if subnet.project_id]
    overlaps = grants.overlaps_among(owned)
    for subnet in owned:
        refusals = (granted.why_ungranted(subnet), grants.why_bad_gateway(subnet))
        problems = [refusal.problem for refusal in refusals if refusal]
        if other := overlaps.get(subnet.id):
            problems.append(f"{subnet.prefix} overlaps subnet {other.id}, {other.prefix}")
        for problem in problems:
            yield Finding(subnet.project_id, "subnet", subnet.id, subnet.network_id, problem)


def _of_pairs(snapshot: Snapshot, network_ids: set[str], subnets: list[Range]) -> Iterator[Finding]:
    of_network = defaultdict(list)
    for subnet in subnets:
        of_network[subnet.network_id].append(subnet)
    pairs = ranges.read_pairs(snapshot, network_ids)
    owners = ranges.owners_of(snapshot, {pair.address for pair in pairs})
    for network_id, port_id, project_id, address in pairs:
        refusal = grants.why_bad_pair(address, project_id, of_network[network_id], owners[address])
        if refusal:
            yield Finding(project_id, "port", port_id, network_id, refusal.problem)
