"""Where each of Neutron's events says to look. An event never says what to write."""

from collections.abc import Mapping
from typing import Any

from networking_calico.model import bindings
from networking_calico.model.keys import Keyspace
from networking_calico.resync.scope import Scope, TargetKind, scope_of

Fields = Mapping[str, Any]  # an object as Neutron's API shows it

_CHANGED_BY_A_STATUS_UPDATE = {"status", "revision_number", "updated_at"}


def of_port(keyspace: Keyspace, *states: Fields) -> Scope:
    """The port, and the keys that it had or has in any of these states."""
    scope = Scope()
    for port in states:
        if bindings.is_workload(port.get("device_owner") or ""):
            host = port.get("binding:host_id") or ""
            target = bindings.migration_target(port.get("binding:profile"), host)
            keys = keyspace.port_keys(port["id"], port.get("device_id") or "", host, target)
            scope |= scope_of(TargetKind.PORT, [port["id"]]) | scope_of(TargetKind.KEY, keys)
    return scope


def of_port_update(keyspace: Keyspace, old: Fields, new: Fields) -> Scope:
    # Another request may have given an unowned port to a VM since this one read it.
    unowned = scope_of(TargetKind.PORT, [] if new.get("device_owner") else [new["id"]])
    return of_port(keyspace, old, new) | unowned


def is_status_update(old: Fields, new: Fields) -> bool:
    changed = {field for field in (*old, *new) if old.get(field) != new.get(field)}
    return "status" in changed and changed <= _CHANGED_BY_A_STATUS_UPDATE


def of_network_update(old: Fields, new: Fields) -> Scope:
    return _if_changed(TargetKind.PORTS_OF_NETWORK, old, new, "name", "qos_policy_id")


def of_subnet(subnet: Fields) -> Scope:
    return scope_of(TargetKind.SUBNET, [subnet["id"]])


def of_subnet_update(old: Fields, new: Fields) -> Scope:
    return of_subnet(new) | _if_changed(TargetKind.PORTS_OF_SUBNET, old, new, "gateway_ip")


def of_groups(*group_ids: str) -> Scope:
    return scope_of(TargetKind.GROUP, group_ids)


def of_group_update(old: Fields, new: Fields) -> Scope:
    return of_groups(new["id"]) | _if_changed(TargetKind.PORTS_OF_GROUP, old, new, "name")


def of_address_group(group_id: str) -> Scope:
    return scope_of(TargetKind.GROUPS_OF_ADDRESS_GROUP, [group_id])


def of_floating_ip(*states: Fields) -> Scope:
    return scope_of(TargetKind.PORT, (each["port_id"] for each in states if each.get("port_id")))


def of_qos_policy(policy_id: str) -> Scope:
    return scope_of(TargetKind.PORTS_OF_QOS_POLICY, [policy_id])


def _if_changed(kind: TargetKind, old: Fields, new: Fields, *fields: str) -> Scope:
    changed = any(old.get(field) != new.get(field) for field in fields)
    return scope_of(kind, [new["id"]] if changed else [])
