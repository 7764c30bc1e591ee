"""What a transaction is about to overwrite: a port's old keys, and the projects concerned."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from networking_calico.db.database import Query, Snapshot
from networking_calico.model import bindings
from networking_calico.model.keys import Keyspace
from networking_calico.pending.rows import NO_PROJECT
from networking_calico.recording.row_changes import KEY_COLUMNS, PART_OF, TABLES, RowChange
from networking_calico.sources import relations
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


class EarlierState:
    """One for each transaction. It keeps each answer, so ask before the change is written.

    Keys are read under a lock. The request's own snapshot is not enough, because Neutron lets two
    requests change one port at once. Projects are read from the snapshot: a lock on a group, or on
    a port's memberships, would be taken in another order than Neutron's, and could deadlock.
    """

    def __init__(self, connection: "sa.Connection", keyspace: Keyspace) -> None:
        self._connection, self._keyspace = connection, keyspace
        self._new_ports: set[str] = set()
        self._new_memberships: set[tuple[str, str]] = set()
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

    def port_of_floating_ip(self, floating_ip_id: str) -> str | None:
        return self._connection.execute(_PORT_OF_FLOATING_IP, {"id": floating_ip_id}).scalar()

    def projects_of_port(self, port_id: str) -> set[str]:
        """Its own and its groups'. Empty if the port is newer than the snapshot."""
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
        """By ID. It lacks the objects that are newer than the snapshot."""
        known, wanted = self._projects, {(table.name, each) for each in ids if each}
        if missing := sorted(each for _, each in wanted.difference(known)):
            query = sa.select(table.c.id, table.c.project_id).where(table.c.id.in_(missing))
            for object_id, project_id in self._connection.execute(query):
                known[table.name, object_id] = project_id or NO_PROJECT
        return {key[1]: known[key] for key in wanted if key in known}
