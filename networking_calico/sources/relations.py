"""Find objects by their relation to another object, or by name."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from sqlalchemy import exists, func, select, union_all
from sqlalchemy.sql.expression import TableClause

from networking_calico.db.database import IdRange, Ids, Query, Snapshot
from networking_calico.model.bindings import migration_target
from networking_calico.sources import schema as s

_Projects = Mapping[str, set[str]]

_RULES = s.rules.c
_PORT_PROJECT, _GROUP_PROJECT, _SET_PROJECT = (
    func.coalesce(table.c.project_id, "") for table in (s.ports, s.groups, s.address_groups)
)
_OF_PORT = Query(select(s.ports.c.id, _PORT_PROJECT))
_OF_GROUP = [
    Query(select(s.groups.c.id, _GROUP_PROJECT)),
    *(
        Query(select(given, project).where(far_end == table.c.id).distinct())
        for given, far_end, table, project in (
            (_RULES.security_group_id, _RULES.remote_group_id, s.groups, _GROUP_PROJECT),
            (_RULES.remote_group_id, _RULES.security_group_id, s.groups, _GROUP_PROJECT),
            (
                _RULES.security_group_id,
                _RULES.remote_address_group_id,
                s.address_groups,
                _SET_PROJECT,
            ),
        )
    ),
]
_OF_ADDRESS_GROUP = [
    Query(select(s.address_groups.c.id, _SET_PROJECT)),
    Query(
        select(_RULES.remote_address_group_id, _GROUP_PROJECT)
        .where(_RULES.security_group_id == s.groups.c.id)
        .distinct()
    ),
]


def _pairs(given: Any, found: Any) -> Query:
    return Query(select(given, found).where(found.is_not(None)))


SUBNETS_OF_NETWORK = _pairs(s.subnets.c.network_id, s.subnets.c.id)
NETWORK_OF_SUBNET = _pairs(s.subnets.c.id, s.subnets.c.network_id)
PORTS_OF_NETWORK = _pairs(s.ports.c.network_id, s.ports.c.id)
PORTS_OF_SUBNET = _pairs(s.allocations.c.subnet_id, s.allocations.c.port_id)
PORTS_OF_GROUP = _pairs(s.port_groups.c.security_group_id, s.port_groups.c.port_id)
PORTS_OF_PROJECT = _pairs(s.ports.c.project_id, s.ports.c.id)
# The ports that have the policy, and those whose network has it.
PORTS_OF_QOS_POLICY = Query(
    select(
        union_all(
            select(s.port_qos.c.policy_id, s.port_qos.c.port_id),
            select(s.network_qos.c.policy_id, s.ports.c.id).where(
                s.ports.c.network_id == s.network_qos.c.network_id
            ),
        ).subquery()
    )
)
GROUPS_OF_PORT = _pairs(s.port_groups.c.port_id, s.port_groups.c.security_group_id)
GROUPS_OF_ADDRESS_GROUP = _pairs(s.rules.c.remote_address_group_id, s.rules.c.security_group_id)
SUBNETS_OF_PORT = _pairs(s.allocations.c.port_id, s.allocations.c.subnet_id)
SUBNETS_OF_PROJECT = _pairs(s.subnets.c.project_id, s.subnets.c.id)
GROUPS_OF_PROJECT = _pairs(s.groups.c.project_id, s.groups.c.id)
PORTS_OF_SERVER = _pairs(s.ports.c.device_id, s.ports.c.id)
PORTS_OF_ROUTER = _pairs(s.floating_ips.c.router_id, s.floating_ips.c.fixed_port_id)
PORTS_OF_FLOATING_NETWORK = _pairs(
    s.floating_ips.c.floating_network_id, s.floating_ips.c.fixed_port_id
)
PORTS_OF_MAC = _pairs(s.ports.c.mac_address, s.ports.c.id)
# Skip a floating IP's own port: an operator means the port that it is associated with.
_IS_NOT_FLOATING = ~exists().where(s.floating_ips.c.floating_port_id == s.allocations.c.port_id)
PORTS_OF_ADDRESS = (
    Query(select(s.allocations.c.ip_address, s.allocations.c.port_id).where(_IS_NOT_FLOATING)),
    _pairs(s.floating_ips.c.floating_ip_address, s.floating_ips.c.fixed_port_id),
)
ADDRESS_GROUPS_OF_GROUP = _pairs(s.rules.c.security_group_id, s.rules.c.remote_address_group_id)
_PORTS_OF_DNS_NAME = _pairs(s.port_dns.c.dns_name, s.port_dns.c.port_id)
_PORT_NAMES = Query(
    select(
        s.ports.c.id, func.coalesce(func.nullif(s.ports.c.name, ""), s.port_dns.c.dns_name, "")
    ).outerjoin_from(s.ports, s.port_dns, s.port_dns.c.port_id == s.ports.c.id)
)
PROJECT_OF_GROUP = _pairs(s.groups.c.id, s.groups.c.project_id)

_NAMES_PER_PAGE = 20_000


def follow(snapshot: Snapshot, relation: Query, ids: Collection[str]) -> set[str]:
    return {found for _, found in snapshot.rows(relation, ids)}


def members(snapshot: Snapshot, relation: Query, ids: Collection[str]) -> dict[str, set[str]]:
    """What ``follow`` finds, for each ID that has any."""
    found = defaultdict(set)
    for given, member in snapshot.rows(relation, ids):
        found[given].add(member)
    return dict(found)


def ports_behind(snapshot: Snapshot, table: TableClause, ids: Collection[str]) -> set[str]:
    """The ports that lose traffic while these networks, or these routers, are disabled."""
    if table is s.routers:
        return follow(snapshot, PORTS_OF_ROUTER, ids)
    return follow(snapshot, PORTS_OF_NETWORK, ids) | follow(
        snapshot, PORTS_OF_FLOATING_NETWORK, ids
    )


def existing(snapshot: Snapshot, table: TableClause, ids: Ids) -> set[str]:
    query = Query(select(table.c.id))
    return {found for (found,) in snapshot.rows(query, ids)}


def next_page(snapshot: Snapshot, table: TableClause, after: str | None, size: int) -> IdRange:
    """The range of the next ``size`` objects. The last page has no upper limit."""
    return IdRange(after, nth_id(snapshot, table, IdRange(after, None), size))


def nth_id(snapshot: Snapshot, table: TableClause, among: IdRange, n: int) -> str | None:
    """Counts from 1. None if the range has fewer objects."""
    ids = table.c.id
    in_order = Query(select(ids).order_by(ids)).for_range(among)
    found = snapshot.fetch(in_order.offset(n - 1).limit(1), **among._asdict())
    return found[0][0] if found else None


def ids_by_name(
    snapshot: Snapshot, table: TableClause, names: Collection[str]
) -> dict[str, list[str]]:
    if all(map(str.isascii, names)):
        named = snapshot.grouped(_pairs(table.c.name, table.c.id), names)
        return {name: [each for (each,) in rows] for name, rows in named.items()}
    # The connection's character set may lack other text, so such names are compared here.
    found: dict[str, list[str]] = {}
    for object_id, name in _names(snapshot, table):
        if name is not None and name in names:
            found.setdefault(name, []).append(object_id)
    return {name: sorted(own) for name, own in found.items()}


def ports_named(snapshot: Snapshot, name: str) -> set[str]:
    """The IDs of the ports with this name, ignoring letter case; or else with this DNS name."""
    wanted = name.casefold()
    named = {each for each, own in _names(snapshot, s.ports) if (own or "").casefold() == wanted}
    return named or follow(snapshot, _PORTS_OF_DNS_NAME, {wanted})


def names_of_ports(snapshot: Snapshot, ids: Ids) -> dict[str, str]:
    """Nova gives a port no name, but gives it the server's as its DNS name."""
    return dict(snapshot.rows(_PORT_NAMES, ids))


def ports_on_hosts(snapshot: Snapshot, hosts: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each port that is bound to one of the hosts, or is migrating to one, with that host."""
    bindings = s.bindings.c
    active = select(bindings.host, bindings.port_id, bindings.profile).where(s.has_active_status)
    yield from ((port_id, host) for host, port_id, _ in snapshot.rows(Query(active), hosts))
    if not hosts:
        return
    moving = active.where(bindings.profile.contains("migrating_to"))
    for host, port_id, profile in snapshot.fetch(moving):
        if (target := migration_target(profile, host)) in hosts:
            yield port_id, target


def _names(snapshot: Snapshot, table: TableClause) -> Iterator[tuple[str, str | None]]:
    query, after = Query(select(table.c.id, table.c.name)), None
    while True:
        ids = next_page(snapshot, table, after, _NAMES_PER_PAGE)
        yield from snapshot.rows(query, ids)
        if (after := ids.last) is None:
            return


def projects_around_groups(snapshot: Snapshot, ids: Collection[str]) -> _Projects:
    return _gathered(snapshot, _OF_GROUP, ids)


def projects_around_address_groups(snapshot: Snapshot, ids: Collection[str]) -> _Projects:
    return _gathered(snapshot, _OF_ADDRESS_GROUP, ids)


def projects_around_ports(snapshot: Snapshot, ids: Collection[str]) -> _Projects:
    groups = members(snapshot, GROUPS_OF_PORT, ids)
    by_group = projects_around_groups(snapshot, set().union(*groups.values()))
    return {
        port_id: own.union(*(by_group[each] for each in groups.get(port_id, ())))
        for port_id, own in members(snapshot, _OF_PORT, ids).items()
    }


def _gathered(snapshot: Snapshot, queries: list[Query], ids: Collection[str]) -> _Projects:
    found: dict[str, set[str]] = {each: set() for each in ids}
    for query in queries:
        for given, project_id in snapshot.rows(query, ids):
            found[given].add(project_id)
    return found
