"""Where each of Neutron's events says to look. An event never says what to write."""

from collections.abc import Mapping
from typing import Any

from networking_calico.model import bindings
from networking_calico.model.keys import Keyspace
from networking_calico.resync.scope import Scope

Fields = Mapping[str, Any]  # an object as Neutron's API shows it

_CHANGED_BY_A_STATUS_UPDATE = {"status", "revision_number", "updated_at"}


def of_port(keyspace: Keyspace, *states: Fields) -> Scope:
    """The port, and the keys that it had or has in any of these states."""
    keys: set[str] = set()
    workloads = [port for port in states if bindings.is_workload(port.get("device_owner") or "")]
    for port in workloads:
        host = port.get("binding:host_id") or ""
        target = bindings.migration_target(port.get("binding:profile"), host)
        keys |= keyspace.port_keys(port["id"], port.get("device_id") or "", host, target)
    return Scope(ports=frozenset(port["id"] for port in workloads), keys=frozenset(keys))


def of_port_update(keyspace: Keyspace, old: Fields, new: Fields) -> Scope:
    # Another request may have given an unowned port to a VM since this one read it.
    unowned = Scope(ports=frozenset([] if new.get("device_owner") else [new["id"]]))
    return of_port(keyspace, old, new) | unowned


def is_status_update(old: Fields, new: Fields) -> bool:
    changed = {field for field in (*old, *new) if old.get(field) != new.get(field)}
    return "status" in changed and changed <= _CHANGED_BY_A_STATUS_UPDATE


def of_network_update(old: Fields, new: Fields) -> Scope:
    return Scope(ports_of_networks=_id_if_changed(old, new, "name", "qos_policy_id"))


def of_subnet(subnet: Fields) -> Scope:
    return Scope(subnets=frozenset([subnet["id"]]))


def of_subnet_update(old: Fields, new: Fields) -> Scope:
    return of_subnet(new) | Scope(ports_of_subnets=_id_if_changed(old, new, "gateway_ip"))


def of_groups(*group_ids: str) -> Scope:
    return Scope(groups=frozenset(group_ids))


def of_group_update(old: Fields, new: Fields) -> Scope:
    return of_groups(new["id"]) | Scope(ports_of_groups=_id_if_changed(old, new, "name"))


def of_address_group(group_id: str) -> Scope:
    return Scope(groups_of_address_groups=frozenset([group_id]))


def of_floating_ip(*states: Fields) -> Scope:
    return Scope(ports=frozenset(state["port_id"] for state in states if state.get("port_id")))


def of_qos_policy(policy_id: str) -> Scope:
    return Scope(ports_of_qos_policies=frozenset([policy_id]))


def _id_if_changed(old: Fields, new: Fields, *fields: str) -> frozenset[str]:
    changed = any(old.get(field) != new.get(field) for field in fields)
    return frozenset([new["id"]] if changed else [])
