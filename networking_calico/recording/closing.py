"""Which targets of a change may close traffic, and which projects that concerns.

These are written first, and what opens traffic for the same projects waits for them.
"""

from collections.abc import Iterable, Iterator

from networking_calico.mirror.address_groups import OF_CHANGED_ADDRESSES
from networking_calico.mirror.ports import PORT
from networking_calico.mirror.security_groups import GROUP
from networking_calico.model.targets import KEY, Target
from networking_calico.pending.rows import NO_PROJECT
from networking_calico.recording.earlier_state import EarlierState
from networking_calico.recording.row_changes import KEY_COLUMNS, PART_OF, TABLES, RowChange
from networking_calico.sources import schema as s

Closing = tuple[Target, str]  # with one project

# A port may lose traffic with any row of these tables.
_GRANTS_OF_PORT = (s.port_groups, s.port_security, s.allocations, s.address_pairs)
# A profile is not among these: it adds or removes a migration's keys, and the port stays attached.
_ATTACHMENT = ("device_id", "device_owner", "host", "status")


def closings_of(change: RowChange, earlier: EarlierState) -> Iterator[Closing]:
    """This includes the targets that only a query finds: old keys, and a floating IP's old port."""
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
    """The change is closing even if no project could be read."""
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
    # Another request may have moved it since this one read it.
    port_ids = {
        change.old_values["fixed_port_id"],
        earlier.port_of_floating_ip(change.values["id"]),
    }
    if change.updates("fixed_port_id"):
        port_ids.discard(change.values["fixed_port_id"])
    return {each for each in port_ids if each}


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
