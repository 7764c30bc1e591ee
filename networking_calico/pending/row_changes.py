"""Which targets a change to a row of Neutron's tables calls for.

This covers every table that ``sources/objects.py`` reads, and a test checks that. Watching rows
rather than Neutron's events catches the changes that have no event.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from networking_calico import mirror
from networking_calico.mirror import ports
from networking_calico.mirror.address_groups import ADDRESS_GROUP
from networking_calico.mirror.security_groups import GROUP
from networking_calico.mirror.subnets import SUBNET
from networking_calico.model import bindings
from networking_calico.model.keys import Keyspace
from networking_calico.model.notices import Notice
from networking_calico.model.targets import KEY, Target
from networking_calico.pending.rows import STATUS
from networking_calico.sources import no_effect
from networking_calico.sources import schema as s


class RowChange(NamedTuple):
    """An insert, update or delete that is about to be committed."""

    table: str
    values: Mapping[str, Any]
    updated: Collection[str] | None = None  # the columns that differ; None unless an update
    is_delete: bool = False

    def touches(self, *columns: str) -> bool:
        """An insert or a delete touches every column."""
        return self.updated is None or any(column in self.updated for column in columns)

    def updates(self, *columns: str) -> bool:
        return self.updated is not None and self.touches(*columns)


PART_OF = {table: part for each in mirror.TYPES for table, part in each.parts.items()}
# The tables that decide which port gets an address that several have. For each: the fan-out to
# those ports, the column with its ID, and the columns that matter.
_AFFECTS_RIVALS = {
    s.ports: (ports.RIVALS_OF_PORT, "id", ("admin_state_up", "device_id", "device_owner")),
    s.bindings: (ports.RIVALS_OF_PORT, "port_id", ("host", "status")),
    s.allocations: (ports.RIVALS_OF_PORT, "port_id", ("ip_address",)),
    s.address_pairs: (ports.RIVALS_OF_PORT, "port_id", ("ip_address",)),
    s.floating_ips: (ports.OF_ADDRESS, "floating_ip_address", ("fixed_port_id",)),
    s.subnets: (ports.RIVALS_IN_NETWORK, "network_id", ("cidr",)),
    s.segments: (ports.RIVALS_IN_NETWORK, "network_id", ("network_type",)),
    s.network_shares: (ports.RIVALS_IN_NETWORK, "object_id", ("target_project",)),
}
_WITHOUT_EFFECT = {case.id_column.table: case for case in no_effect.CASES}
TABLES = {table.name: table for table in (*PART_OF, *_AFFECTS_RIVALS, *_WITHOUT_EFFECT)}
# Columns that we read, but that are no part of the object's resources.
_IGNORED = {
    s.ports: {"name", "status"},
    s.bindings: {"vif_type"},
    s.floating_ips: {"router_id", "status"},
    s.networks: {"admin_state_up"},
    s.subnets: {"name", "subnetpool_id"},
    s.groups: {"name"},
}
# Columns that are part of other objects' resources.
_FAN_OUTS = {
    s.subnets: ("gateway_ip", ports.OF_SUBNET),
    s.groups: ("name", ports.OF_GROUP),
}
# ON DELETE CASCADE removes rows unseen by SQLAlchemy. Each entry is (parent table, foreign key,
# target kind, column with the target's ID). A test checks these against Neutron's foreign keys.
CASCADES = (
    (s.networks, s.subnets.c.network_id, SUBNET, s.subnets.c.id),
    (s.subnets, s.allocations.c.subnet_id, ports.PORT, s.allocations.c.port_id),
    (s.ports, s.floating_ips.c.floating_port_id, ports.PORT, s.floating_ips.c.fixed_port_id),
    (s.groups, s.rules.c.remote_group_id, GROUP, s.rules.c.security_group_id),
    (
        s.groups,
        s.rules.c.security_group_id,
        ADDRESS_GROUP,
        s.rules.c.remote_address_group_id,
    ),
    *(
        (parent, reference, ports.OF_ADDRESS, address)
        for parent, reference, address in (
            (s.subnets, s.allocations.c.subnet_id, s.allocations.c.ip_address),
            (s.ports, s.allocations.c.port_id, s.allocations.c.ip_address),
            (s.ports, s.address_pairs.c.port_id, s.address_pairs.c.ip_address),
        )
    ),
)
# The columns that an endpoint's key is made of, or that decide whether there is one.
_KEY_COLUMNS = {s.ports: ("device_id", "device_owner"), s.bindings: ("host", "profile", "status")}
_PLACEMENT = (
    sa.select(s.ports.c.device_id, s.ports.c.device_owner, s.bindings.c.host, s.bindings.c.profile)
    .join_from(s.ports, s.bindings, s.is_active_binding)
    .where(s.ports.c.id == sa.bindparam("port_id"))
)


def targets_of(change: RowChange) -> Iterator[Target]:
    """The targets that follow from the row's own values, with no query."""
    table = TABLES[change.table]
    if table in _AFFECTS_RIVALS:
        yield from _rivals(table, change)
    if table not in PART_OF:
        return
    kind, id_column = PART_OF[table]
    if not (object_id := change.values.get(id_column)):
        return
    columns = {column.name for column in table.c} - _IGNORED.get(table, set())
    # A network has no ports when it is made or deleted.
    has_changed = change.updates if table is s.networks else change.touches
    if has_changed(*columns):
        yield Target(kind, object_id)
    if (fan_out := _FAN_OUTS.get(table)) and change.updates(fan_out[0]):
        yield Target(fan_out[1], object_id)
    # An address group has a set for as long as some rule names it.
    if change.is_delete and (address_group_id := change.values.get("remote_address_group_id")):
        yield Target(ADDRESS_GROUP, address_group_id)
    if _may_reset_status(table, change):
        yield Target(STATUS, object_id)


def port_behind(target: Target, change: RowChange) -> str:
    """The ID of the port whose change caused the target, or ``""`` if no single port did."""
    if target.kind in (ports.PORT, STATUS, ports.RIVALS_OF_PORT):
        return target.id
    if target.kind == ports.OF_ADDRESS:
        return change.values.get("id" if change.table == s.ports.name else "port_id") or ""
    return ""


def warning_of(change: RowChange) -> Notice | None:
    """A warning, if the change asks for something that Calico doesn't do."""
    case = _WITHOUT_EFFECT.get(TABLES[change.table])
    if not case or change.is_delete or not case.applies_to(change.values):
        return None
    is_news = change.touches((case.id_column if case.switch is None else case.switch).name)
    return (
        Notice(case.object_type, change.values[case.id_column.name], case.reason)
        if is_news
        else None
    )


def targets_before(
    change: RowChange, connection: "sa.Connection", keyspace: Keyspace
) -> Iterator[Target]:
    """The targets that must be queried before an update or a delete, such as a port's old keys.

    The request's own snapshot is not enough, because Neutron lets two requests change one port at
    once. A locking read gives the latest rows, and takes no lock that the change wouldn't.
    """
    table = TABLES[change.table]
    for parent, reference, kind, target_column in CASCADES:
        if change.is_delete and parent is table:
            lost = sa.select(target_column).where(reference == change.values["id"])
            yield from _found(connection, kind, lost)
    if table is s.floating_ips and change.touches("fixed_port_id"):
        old_port = sa.select(table.c.fixed_port_id).where(table.c.id == change.values["id"])
        yield from _found(connection, ports.PORT, old_port)
    if table in _KEY_COLUMNS and change.touches(*_KEY_COLUMNS[table]):
        port_id = change.values[PART_OF[table][1]]
        placements = connection.execute(_PLACEMENT.with_for_update(), {"port_id": port_id})
        for device_id, owner, host, profile in placements.all():
            if bindings.is_workload(owner):
                target = bindings.migration_target(profile, host)
                keys = keyspace.port_keys(port_id, device_id, host, target)
                yield from (Target(KEY, key) for key in keys)


def _rivals(table: "sa.TableClause", change: RowChange) -> Iterator[Target]:
    kind, id_column, columns = _AFFECTS_RIVALS[table]
    if change.touches(*columns) and change.values.get(id_column):
        yield Target(kind, str(change.values[id_column]))
    # A released address can't be found from its port any more, so name the address itself.
    if change.is_delete and "ip_address" in change.values:
        yield Target(ports.OF_ADDRESS, str(change.values["ip_address"]))


def _found(connection: "sa.Connection", kind: str, statement: Any) -> list[Target]:
    ids = connection.execute(statement.with_for_update()).scalars()
    return [Target(kind, each) for each in ids if each]


def _may_reset_status(table: "sa.TableClause", change: RowChange) -> bool:
    """Whether this may be a rebind, which resets the port to DOWN with no event from Felix.

    A rebind that fails counts too: Nova may be moving a VM away from a dead Felix.
    """
    if table is s.bindings:
        has_ended = change.values.get("vif_type") != "unbound"
        return has_ended and change.updates("vif_type", *_KEY_COLUMNS[table])
    return table is s.ports and change.updates("admin_state_up", *_KEY_COLUMNS[table])
