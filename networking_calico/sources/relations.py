"""Which objects belong to which, and which have a name."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import select

from networking_calico.sources import schema as s
from networking_calico.sources.database import Query, Snapshot


def _pairs(given: Any, found: Any) -> Query:
    return Query(select(given, found).where(found.is_not(None)))


SUBNETS_OF_NETWORK = _pairs(s.subnets.c.network_id, s.subnets.c.id)
PORTS_OF_NETWORK = _pairs(s.ports.c.network_id, s.ports.c.id)
PORTS_OF_SUBNET = _pairs(s.allocations.c.subnet_id, s.allocations.c.port_id)
PORTS_OF_GROUP = _pairs(s.port_groups.c.security_group_id, s.port_groups.c.port_id)
PORTS_OF_QOS_POLICY = _pairs(s.port_qos.c.policy_id, s.port_qos.c.port_id)
NETWORKS_OF_QOS_POLICY = _pairs(s.network_qos.c.policy_id, s.network_qos.c.network_id)
GROUPS_OF_PORT = _pairs(s.port_groups.c.port_id, s.port_groups.c.security_group_id)
GROUPS_OF_ADDRESS_GROUP = _pairs(s.rules.c.remote_address_group_id, s.rules.c.security_group_id)

_TABLES = {"network": s.networks, "subnet": s.subnets, "port": s.ports, "security_group": s.groups}


def follow(snapshot: Snapshot, relation: Query, ids: Collection[str]) -> frozenset[str]:
    return frozenset(found for _, found in snapshot.rows(relation, ids))


def existing(snapshot: Snapshot, object_type: str, ids: Collection[str]) -> frozenset[str]:
    query = Query(select(_TABLES[object_type].c.id))
    return frozenset(found for (found,) in snapshot.rows(query, ids))


def ids_by_name(
    snapshot: Snapshot, object_type: str, names: Collection[str]
) -> dict[str, list[str]]:
    table = _TABLES[object_type]
    found = snapshot.grouped(_pairs(table.c.name, table.c.id), names)
    return {name: [each for (each,) in rows] for name, rows in found.items()}
