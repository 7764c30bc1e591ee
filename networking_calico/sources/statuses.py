"""Read Neutron's view of what Felix reports on: bound ports and agents' heartbeats."""

import datetime
from collections import Counter
from typing import NamedTuple

from sqlalchemy import exists, func, select

from networking_calico.db.database import Ids, Query, Snapshot
from networking_calico.model import bindings, felix, keys
from networking_calico.model.felix import BoundPort
from networking_calico.sources import schema as s

DRIVER_NAME = "calico"

_is_level_of_port = s.binding_levels.c.port_id == s.ports.c.id
_BOUND_PORTS = Query(
    select(
        s.ports.c.id,
        s.ports.c.status,
        s.ports.c.device_id,
        s.ports.c.device_owner,
        s.port_is_enabled,
        s.bindings.c.host,
        s.bindings.c.profile,
        s.port_has_address,
        exists().where(
            _is_level_of_port,
            s.binding_levels.c.host == s.bindings.c.host,
            s.binding_levels.c.driver == DRIVER_NAME,
        ),
        exists().where(_is_level_of_port, s.binding_levels.c.driver != DRIVER_NAME),
    ).select_from(s.ports.join(s.bindings, s.is_active_binding))
)
_PORTS_BY_HOST_AND_OWNER = (
    select(s.bindings.c.host, s.ports.c.device_owner, func.count())
    .join_from(s.ports, s.bindings, s.is_active_binding)
    .group_by(s.bindings.c.host, s.ports.c.device_owner)
)
_UNBOUND = ("unbound", "binding_failed")
_FAILED_PORTS = (
    select(
        s.bindings.c.host,
        s.ports.c.device_owner,
        s.bindings.c.vif_type,
        func.count(),
        func.min(s.ports.c.id),
    )
    .join_from(s.ports, s.bindings, s.is_active_binding)
    .where(
        s.bindings.c.vif_type.in_(_UNBOUND) | (s.ports.c.status == felix.ERROR),
        s.port_is_enabled,
    )
    .group_by(s.bindings.c.host, s.ports.c.device_owner, s.bindings.c.vif_type)
)
_HEARTBEATS = Query(
    select(s.agents.c.host, s.agents.c.heartbeat_timestamp).where(
        s.agents.c.agent_type == felix.AGENT_TYPE
    )
)


class FailedPorts(NamedTuple):
    """Some VM ports of one host."""

    host: str
    is_unbound: bool  # if not, they are in ERROR
    ports: int
    example: str  # the ID of one of them


def read_bound_ports(snapshot: Snapshot, ids: Ids) -> dict[str, BoundPort]:
    """Leaves out the ports of other mechanism drivers, and unbound ports that aren't migrating."""
    ports: dict[str, BoundPort] = {}
    for row in snapshot.rows(_BOUND_PORTS, ids):
        port_id, status, device_id, owner, is_enabled, host, profile = row[:7]
        has_address, is_bound, has_other_driver = row[7:]
        target = bindings.migration_target(profile, host)
        # With several ACTIVE bindings, prefer one that we bound, and then the lowest host name.
        known = ports.get(port_id)
        if known and (not known.is_bound, known.host) < (not is_bound, host):
            continue
        if is_bound or (target and not has_other_driver):
            wants_endpoint = (
                bindings.calls_for_endpoint(owner, device_id, host, is_enabled, has_address)
                and keys.endpoint_name(host, device_id, port_id) is not None
            )
            ports[port_id] = BoundPort(
                port_id, status, host, device_id, target, wants_endpoint, bool(is_bound)
            )
    return ports


def count_vm_ports(snapshot: Snapshot) -> dict[str, int]:
    """The number of VM ports on each host."""
    counts: Counter[str] = Counter()
    for host, owner, count in snapshot.fetch(_PORTS_BY_HOST_AND_OWNER):
        if host and bindings.is_workload(owner):
            counts[host] += count
    return dict(counts)


def count_failed_vm_ports(snapshot: Snapshot) -> list[FailedPorts]:
    """Leaves out ports that are off on purpose: disabled, or with no host, as when shelved."""
    return [
        FailedPorts(host, vif_type in _UNBOUND, count, example)
        for host, owner, vif_type, count, example in snapshot.fetch(_FAILED_PORTS)
        if host and bindings.is_workload(owner)
    ]


def read_heartbeats(snapshot: Snapshot) -> dict[str, datetime.datetime]:
    """When Neutron last heard from the Felix of each host."""
    # SQLite gives text, and the others a datetime.
    rows = snapshot.rows(_HEARTBEATS, None)
    return {host: datetime.datetime.fromisoformat(str(time)) for host, time in rows}
