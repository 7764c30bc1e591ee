"""Which targets a change to a row of Neutron's tables calls for.

This covers every table that ``sources/objects.py`` reads, and a test checks that. Watching rows
rather than Neutron's events catches the changes that have no event.
"""

from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from sqlalchemy.sql.expression import TableClause

from networking_calico import mirror
from networking_calico.mirror import ports
from networking_calico.mirror.address_groups import ADDRESS_GROUP
from networking_calico.model.notices import Notice
from networking_calico.model.targets import Target
from networking_calico.pending.rows import STATUS
from networking_calico.sources import no_effect
from networking_calico.sources import schema as s


class RowChange(NamedTuple):
    """An insert, update or delete that is about to be committed."""

    table: str
    values: Mapping[str, Any]
    updated: Collection[str] | None = None  # the columns that differ; None unless an update
    is_delete: bool = False
    replaced: Mapping[str, Any] = MappingProxyType({})  # an update's old values, where known

    @property
    def is_insert(self) -> bool:
        return self.updated is None and not self.is_delete

    @property
    def old_values(self) -> Mapping[str, Any]:
        return {**self.values, **self.replaced}

    def touches(self, *columns: str) -> bool:
        """An insert or a delete touches every column."""
        return self.updated is None or any(column in self.updated for column in columns)

    def updates(self, *columns: str) -> bool:
        return self.updated is not None and self.touches(*columns)

    def turns(self, column: str, *, on: bool) -> bool:
        """Whether this update switches a boolean column on, or off."""
        return self.updates(column) and bool(self.values[column]) is on

    def removes(self, *columns: str) -> bool:
        """Whether the old value of any of these columns goes."""
        return self.is_delete or self.updates(*columns)


PART_OF = {table: part for each in mirror.TYPES for table, part in each.parts.items()}
# The tables that decide which port gets an address that several have. For each: the fan-out to
# those ports, the column with its ID, and the columns that matter.
AFFECTS_RIVALS = {
    s.ports: (ports.RIVALS_OF_PORT, "id", ("admin_state_up", "device_id", "device_owner")),
    s.bindings: (ports.RIVALS_OF_PORT, "port_id", ("host", "status")),
    s.allocations: (ports.RIVALS_OF_PORT, "port_id", ("ip_address",)),
    s.address_pairs: (ports.RIVALS_OF_PORT, "port_id", ("ip_address",)),
    s.floating_ips: (ports.OF_ADDRESS, "floating_ip_address", ("fixed_port_id",)),
    s.routers: (ports.RIVALS_OF_ROUTER, "id", ("admin_state_up",)),
    s.networks: (ports.RIVALS_IN_NETWORK, "id", ("admin_state_up",)),
    s.subnets: (ports.RIVALS_IN_NETWORK, "network_id", ("cidr",)),
    s.segments: (ports.RIVALS_IN_NETWORK, "network_id", ("network_type",)),
    s.network_shares: (ports.RIVALS_IN_NETWORK, "object_id", ("target_project",)),
}
_WITHOUT_EFFECT = {case.id_column.table: case for case in no_effect.CASES}
WITH_TARGETS = {table.name: table for table in (*PART_OF, *AFFECTS_RIVALS)}
_ONLY_FOR_ADMISSION = (s.pools, s.pool_prefixes, s.pool_shares)
TABLES = {table.name: table for table in (*_WITHOUT_EFFECT, *_ONLY_FOR_ADMISSION)} | WITH_TARGETS
# Columns that we read, but that are no part of the object's resources.
_IGNORED = {
    s.ports: {"name", "status"},
    s.bindings: {"vif_type"},
    s.floating_ips: {"status"},
    s.subnets: {"name", "subnetpool_id"},
    s.groups: {"name"},
}
# Columns that are part of other objects' resources.
_FAN_OUTS = {
    s.subnets: ("gateway_ip", ports.OF_SUBNET),
    s.groups: ("name", ports.OF_GROUP),
    s.networks: ("admin_state_up", ports.OF_FLOATING_NETWORK),
}
# The columns that an endpoint's key is made of, or that decide whether there is one.
KEY_COLUMNS = {s.ports: ("device_id", "device_owner"), s.bindings: ("host", "profile", "status")}


def targets_of(change: RowChange) -> Iterator[Target]:
    """The targets that follow from the row's own values, with no query."""
    yield from _targets_of_values(change)
    # An update may have moved the row from another object.
    if change.replaced:
        yield from _targets_of_values(change._replace(values=change.old_values))


def port_behind(target: Target, change: RowChange) -> str:
    """The ID of the port whose change caused the target, or ``""`` if no single port did."""
    if target.kind in (ports.PORT, STATUS, ports.RIVALS_OF_PORT):
        return target.id
    if target.kind == ports.OF_ADDRESS:
        return change.values.get("port_id") or ""
    return ""


def warning_of(change: RowChange) -> Notice | None:
    """A warning, if the change asks for something that Calico doesn't do."""
    case = _WITHOUT_EFFECT.get(TABLES[change.table])
    if not case or change.is_delete or not change.touches(case.id_column.name):
        return None
    return Notice(case.object_type, change.values[case.id_column.name], case.reason)


def _targets_of_values(change: RowChange) -> Iterator[Target]:
    table = TABLES[change.table]
    # A network or a router has no ports when it is made or deleted.
    if table in (s.networks, s.routers) and change.updated is None:
        return
    if table in AFFECTS_RIVALS:
        yield from _rivals(table, change)
    if table not in PART_OF:
        return
    kind, id_column = PART_OF[table]
    if not (object_id := change.values.get(id_column)):
        return
    columns = {column.name for column in table.c} - _IGNORED.get(table, set())
    if change.touches(*columns):
        yield Target(kind, object_id)
    if (fan_out := _FAN_OUTS.get(table)) and change.updates(fan_out[0]):
        yield Target(fan_out[1], object_id)
    # An address group has a set for as long as some rule names it.
    address_group_id = change.values.get("remote_address_group_id")
    if address_group_id and change.removes("remote_address_group_id"):
        yield Target(ADDRESS_GROUP, address_group_id)
    if _may_reset_status(table, change):
        yield Target(STATUS, object_id)


def _rivals(table: TableClause, change: RowChange) -> Iterator[Target]:
    kind, id_column, columns = AFFECTS_RIVALS[table]
    if change.touches(*columns) and change.values.get(id_column):
        yield Target(kind, str(change.values[id_column]))
    # A released address can't be found from its port any more, so name the address itself.
    if "ip_address" in change.values and change.removes("ip_address", "port_id"):
        yield Target(ports.OF_ADDRESS, str(change.values["ip_address"]))


def _may_reset_status(table: TableClause, change: RowChange) -> bool:
    """Whether this may be a rebind, which resets the port to DOWN with no event from Felix.

    A rebind that fails counts too: Nova may be moving a VM away from a dead Felix.
    """
    if table is s.bindings:
        has_ended = change.values.get("vif_type") != "unbound"
        return has_ended and change.updates("vif_type", *KEY_COLUMNS[table])
    return table is s.ports and change.updates("admin_state_up", *KEY_COLUMNS[table])
