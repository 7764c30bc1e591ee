"""Which targets a change to a row of Neutron's tables calls for.

This covers every table that ``sources/objects.py`` reads, and a test checks that. Watching rows
rather than Neutron's events catches the changes that have no event.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.sql.expression import TableClause

from networking_calico import mirror
from networking_calico.db.database import Query, Snapshot
from networking_calico.mirror import ports
from networking_calico.mirror.groups import ADDRESS_GROUP, GROUP, OF_CHANGED_ADDRESSES
from networking_calico.mirror.ports import PORT
from networking_calico.model import bindings
from networking_calico.model.keys import Keyspace
from networking_calico.model.plan import KEY, Notice, Target
from networking_calico.pending.table import NO_PROJECT, STATUS
from networking_calico.sources import relations, unsupported
from networking_calico.sources import schema as s

_IS_THE_PORT = s.ports.c.id == sa.bindparam("port_id")
_PLACEMENT = (
    sa.select(s.ports.c.device_id, s.ports.c.device_owner, s.bindings.c.host, s.bindings.c.profile)
    .join_from(s.ports, s.bindings, s.is_active_binding)
    .where(_IS_THE_PORT)
    .with_for_update()
)
_PORT_OF_FLOATING_IP = (
    sa.select(s.floating_ips.c.fixed_port_id)
    .where(s.floating_ips.c.id == sa.bindparam("id"))
    .with_for_update()
)
_PROJECTS_OF_PORTS = Query(
    sa.select(
        *(s.ports.c.id, s.ports.c.device_owner, s.ports.c.project_id),
        *(s.groups.c.id.label("group_id"), s.groups.c.project_id.label("of_group")),
    )
    .outerjoin_from(s.ports, s.port_groups, s.port_groups.c.port_id == s.ports.c.id)
    .outerjoin(s.groups, s.groups.c.id == s.port_groups.c.security_group_id)
)


Closing = tuple[Target, str]  # with one project

# A port may lose traffic with any row of these tables.
_GRANTS_OF_PORT = (s.port_groups, s.port_security, s.allocations, s.address_pairs)
# The columns that attach a port to a VM. The binding's profile is not one: it adds or removes a
# migration's keys, and the port stays attached.
_ATTACHMENT = ("device_id", "device_owner", "host", "status")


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
_WITHOUT_EFFECT = {case.id_column.table: case for case in unsupported.CASES}
WITH_TARGETS = {table.name: table for table in (*PART_OF, *AFFECTS_RIVALS)}
_ONLY_FOR_ADMISSION = (s.pools, s.pool_prefixes, s.pool_shares)
TABLES = {table.name: table for table in (*_WITHOUT_EFFECT, *_ONLY_FOR_ADMISSION)} | WITH_TARGETS
# Columns that we read, but that are no part of the object's resources.
_IGNORED = {
    s.ports: {"name", "status"},
    s.bindings: {"vif_type", "vnic_type"},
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


class EarlierState:
    """Reads what a port or a group was like before this transaction changed it.

    Each answer is cached, so the first question must come before the change is written.

    Keys are read under a lock. The request's own snapshot is not enough, because Neutron lets two
    requests change one port at once. Projects are read from the snapshot: a lock on a group, or on
    a port's memberships, would be taken in another order than Neutron's, and could deadlock.
    """

    def __init__(self, connection: "sa.Connection", keyspace: Keyspace) -> None:
        self._connection, self._keyspace = connection, keyspace
        self._new_ports: set[str] = set()
        self._new_memberships: set[tuple[str, str]] = set()
        self._new_floating_ips: set[tuple[str, str]] = set()  # each with the port that gains it
        self._keys: dict[str, Collection[str]] = {}
        self._projects_of_ports: dict[str, set[str]] = {}
        self._projects: dict[tuple[str, str], str] = {}

    def see(self, change: RowChange) -> None:
        """Learn from a change, and read now what it would make unreadable."""
        table, values = TABLES[change.table], change.old_values
        if table is s.ports and change.is_insert:
            self._new_ports.add(values["id"])
        elif table is s.port_groups and change.is_insert:
            self._new_memberships.add((values["port_id"], values["security_group_id"]))
        elif table is s.port_groups:
            self.projects_of_port(values["port_id"])
        elif table is s.floating_ips and change.updates("fixed_port_id"):
            self._new_floating_ips.add((values["id"], change.values["fixed_port_id"]))
        elif table in KEY_COLUMNS and change.removes(*KEY_COLUMNS[table]):
            self.keys_of_port(values[PART_OF[table][1]])

    def forget_locked_reads(self) -> None:
        """A rollback to a savepoint may have released their locks."""
        self._keys.clear()

    def is_new(self, port_id: str) -> bool:
        return port_id in self._new_ports

    def keys_of_port(self, port_id: str) -> Collection[str]:
        if self.is_new(port_id):
            return ()
        if port_id not in self._keys:
            placements = self._connection.execute(_PLACEMENT, {"port_id": port_id}).all()
            if not placements:
                return ()  # Nothing is locked, so the answer may change.
            self._keys[port_id] = {
                key
                for device_id, owner, host, profile in placements
                if bindings.is_workload(owner)
                for key in self._keyspace.port_keys(
                    port_id, device_id, host, bindings.migration_target(profile, host)
                )
            }
        return self._keys[port_id]

    def ports_of_floating_ip(self, floating_ip_id: str, as_read: str | None) -> set[str]:
        """Its port as the request read it, and now: another request may have moved it since.

        Neutron may write a move in two steps, so this leaves out a port that it has just gained.
        """
        now = self._connection.execute(_PORT_OF_FLOATING_IP, {"id": floating_ip_id}).scalar()
        gained = self._new_floating_ips
        return {each for each in (as_read, now) if each and (floating_ip_id, each) not in gained}

    def projects_of_port(self, port_id: str) -> set[str]:
        """The port's project, and its groups'. Empty if the port is newer than the snapshot."""
        if port_id not in self._projects_of_ports:
            projects = set()
            rows = Snapshot(self._connection).rows(_PROJECTS_OF_PORTS, {port_id})
            for _, _, own, group_id, of_group in rows:
                projects.add(own or NO_PROJECT)
                if group_id and (port_id, group_id) not in self._new_memberships:
                    self._projects[s.groups.name, group_id] = of_group or NO_PROJECT
                    projects.add(of_group or NO_PROJECT)
            self._projects_of_ports[port_id] = projects
        return self._projects_of_ports[port_id]

    def projects_of_ports_behind(
        self, table: "sa.TableClause", object_id: str
    ) -> dict[str, set[str]]:
        """Like ``projects_of_port``, for each VM's port that a network or a router serves."""
        snapshot = Snapshot(self._connection)
        projects: dict[str, set[str]] = defaultdict(set)
        port_ids = relations.ports_behind(snapshot, table, {object_id})
        for port_id, owner, own, group_id, of_group in snapshot.rows(_PROJECTS_OF_PORTS, port_ids):
            if bindings.is_workload(owner):
                projects[port_id] |= {
                    own or NO_PROJECT,
                    (of_group if group_id else own) or NO_PROJECT,
                }
        return projects

    def projects_of(self, table: "sa.TableClause", *ids: str | None) -> dict[str, str]:
        """The project of each object, by ID. Those newer than the snapshot are absent."""
        known, wanted = self._projects, {(table.name, each) for each in ids if each}
        if missing := sorted(each for _, each in wanted.difference(known)):
            query = sa.select(table.c.id, table.c.project_id).where(table.c.id.in_(missing))
            for object_id, project_id in self._connection.execute(query):
                known[table.name, object_id] = project_id or NO_PROJECT
        return {key[1]: known[key] for key in wanted if key in known}


def closings_of(change: RowChange, earlier: EarlierState) -> Iterator[Closing]:
    """The targets that may lose traffic by this change, each with a project that it concerns.

    Some take a query to find: a port's old keys, and a floating IP's old port.
    """
    table, old = TABLES[change.table], change.old_values
    if not change.removes(*table.c.keys()):
        return
    if table is s.rules:
        yield from _each(Target(GROUP, old["security_group_id"]), _of_rule(change, earlier))
    elif table is s.groups and change.is_delete:
        yield Target(GROUP, old["id"]), old["project_id"] or NO_PROJECT
    elif table is s.group_addresses:
        projects = earlier.projects_of(s.address_groups, old["address_group_id"])
        yield from _each(Target(OF_CHANGED_ADDRESSES, old["address_group_id"]), projects.values())
    elif table is s.floating_ips:
        for port_id in _ports_losing_floating_ip(change, earlier):
            yield from _each(Target(PORT, port_id), earlier.projects_of_port(port_id))
    elif table in (s.networks, s.routers) and change.turns("admin_state_up", on=False):
        # Each port gets rows of its own. A closing fan-out would give every port a row for every
        # project on the network.
        for port_id, own in earlier.projects_of_ports_behind(table, old["id"]).items():
            yield from _each(Target(PORT, port_id), own)
    elif table in KEY_COLUMNS or table in _GRANTS_OF_PORT:
        yield from _of_port(change, earlier)


def _each(target: Target, projects: Iterable[str]) -> list[Closing]:
    """Pair the target with each project. If none could be read, the change still closes."""
    return [(target, project) for project in set(projects) or {NO_PROJECT}]


def _of_rule(change: RowChange, earlier: EarlierState) -> set[str]:
    rule = change.old_values
    groups = earlier.projects_of(s.groups, rule["security_group_id"], rule["remote_group_id"])
    # A rule has its group's project, unless an administrator made it.
    groups.setdefault(rule["security_group_id"], rule["project_id"] or NO_PROJECT)
    address_groups = earlier.projects_of(s.address_groups, rule["remote_address_group_id"])
    return {*groups.values(), *address_groups.values()}


def _ports_losing_floating_ip(change: RowChange, earlier: EarlierState) -> set[str]:
    if not change.removes("fixed_port_id", "fixed_ip_address", "floating_ip_address"):
        return set()
    return earlier.ports_of_floating_ip(change.values["id"], change.old_values["fixed_port_id"])


def _of_port(change: RowChange, earlier: EarlierState) -> Iterator[Closing]:
    table, old = TABLES[change.table], change.old_values
    port_id = old[PART_OF[table][1]]
    if not port_id or earlier.is_new(port_id):
        return
    key_columns = KEY_COLUMNS.get(table, ())
    keys = earlier.keys_of_port(port_id) if key_columns and change.removes(*key_columns) else ()
    targets = [Target(KEY, key) for key in keys]
    is_detached = keys and change.removes(*set(key_columns).intersection(_ATTACHMENT))
    is_disabled = change.turns("admin_state_up", on=False)
    is_deleted = table is s.ports and change.is_delete
    if is_detached or is_disabled or is_deleted or table in _GRANTS_OF_PORT:
        targets.append(Target(PORT, port_id))
    if not targets:
        return
    projects = set(earlier.projects_of_port(port_id))
    # The row itself may show what the snapshot lacks.
    if table is s.ports:
        projects.add(old["project_id"] or NO_PROJECT)
    elif table is s.port_groups:
        projects.update(earlier.projects_of(s.groups, old["security_group_id"]).values())
    for target in targets:
        yield from _each(target, projects)
