"""The projects whose pending revocations bear on an object.

Whether a firewall admits a packet depends on a port, one of its groups, the group or address group
that a rule names, and the peer's port. Groups can be shared, so those may be of several projects.
An object with no project has "".
"""

from collections.abc import Collection, Mapping

from sqlalchemy import func, select

from networking_calico.db.database import Query, Snapshot
from networking_calico.sources import relations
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


def of_groups(snapshot: Snapshot, ids: Collection[str]) -> _Projects:
    return _gathered(snapshot, _OF_GROUP, ids)


def of_address_groups(snapshot: Snapshot, ids: Collection[str]) -> _Projects:
    return _gathered(snapshot, _OF_ADDRESS_GROUP, ids)


def of_ports(snapshot: Snapshot, ids: Collection[str]) -> _Projects:
    groups = relations.members(snapshot, relations.GROUPS_OF_PORT, ids)
    by_group = of_groups(snapshot, set().union(*groups.values()))
    return {
        port_id: own.union(*(by_group[each] for each in groups.get(port_id, ())))
        for port_id, own in relations.members(snapshot, _OF_PORT, ids).items()
    }


def _gathered(snapshot: Snapshot, queries: list[Query], ids: Collection[str]) -> _Projects:
    found: dict[str, set[str]] = {each: set() for each in ids}
    for query in queries:
        for given, project_id in snapshot.rows(query, ids):
            found[given].add(project_id)
    return found
