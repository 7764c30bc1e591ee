"""Read both views of hosts and ports: Neutron's from its tables, and Felix's from etcd.

A report of Felix's has no lease. So a Felix that dies leaves its reports behind, and they must not
vouch for a later endpoint of the same port on that host, which nothing has programmed.
"""

import datetime
import functools
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import DateTime, bindparam, exists, func, select

from networking_calico.db.database import Ids, Query, Snapshot
from networking_calico.etcd.store import Store
from networking_calico.model import bindings, felix, keys
from networking_calico.model.felix import BoundPort, ReportKey
from networking_calico.model.keys import EtcdKey, Keyspace, Kind
from networking_calico.model.records import Port
from networking_calico.sources import ranges, relations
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
# Neutron commits a port's new host, and only then binds it. So every VM's port is briefly unbound.
_TIME_TO_BIND = datetime.timedelta(seconds=30)
_is_being_bound = (s.bindings.c.vif_type == "unbound") & exists().where(
    s.attributes.c.id == s.ports.c.standard_attr_id,
    s.attributes.c.updated_at > bindparam("earliest", type_=DateTime),
    s.attributes.c.updated_at < bindparam("latest", type_=DateTime),
)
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
        ~_is_being_bound,
    )
    .group_by(s.bindings.c.host, s.ports.c.device_owner, s.bindings.c.vif_type)
)
_HEARTBEATS = Query(select(s.agents.c.host, s.agents.c.heartbeat_timestamp).where(s.is_felix))


class Binding(NamedTuple):
    """What decides whether Calico binds a port on its host, apart from that host's Felix."""

    vnic_type: str = "normal"
    network_types: Collection[str] = bindings.NETWORK_TYPES
    other_drivers: Collection[str] = ()  # those that have bound it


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


def read_binding(snapshot: Snapshot, port: Port) -> Binding:
    vnic_types = Query(
        select(s.bindings.c.port_id, s.bindings.c.vnic_type).where(s.has_active_status)
    )
    levels = s.binding_levels.c
    drivers = Query(select(levels.port_id, levels.driver).where(levels.host == port.host))
    return Binding(
        min(relations.follow(snapshot, vnic_types, {port.id}), default="normal"),
        ranges.network_types(snapshot, port.network_id),
        relations.follow(snapshot, drivers, {port.id}) - {DRIVER_NAME},
    )


def count_vm_ports(snapshot: Snapshot) -> dict[str, int]:
    """The number of VM ports on each host."""
    counts: Counter[str] = Counter()
    for host, owner, count in snapshot.fetch(_PORTS_BY_HOST_AND_OWNER):
        if host and bindings.is_workload(owner):
            counts[host] += count
    return dict(counts)


def count_failed_vm_ports(snapshot: Snapshot) -> list[FailedPorts]:
    """Leaves out ports that are disabled, are being bound, or have no host, as when shelved."""
    now = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
    # The other server's clock may be a little ahead of ours.
    rows = snapshot.fetch(_FAILED_PORTS, earliest=now - _TIME_TO_BIND, latest=now + _TIME_TO_BIND)
    return [
        FailedPorts(host, vif_type in _UNBOUND, count, example)
        for host, owner, vif_type, count, example in rows
        if host and bindings.is_workload(owner)
    ]


def read_heartbeats(snapshot: Snapshot, hosts: Ids = None) -> dict[str, datetime.datetime]:
    """When Neutron last heard from the Felix of each host."""
    # SQLite gives text, and the others a datetime.
    rows = snapshot.rows(_HEARTBEATS, hosts)
    return {host: datetime.datetime.fromisoformat(str(time)) for host, time in rows}


class FelixReport(NamedTuple):
    status: str | None  # None if it is malformed
    revision: int
    # Whether the endpoint exists, and is older than this report or than the host's heartbeat.
    # Felix writes only on a change, so a later heartbeat is all the confirmation that may come.
    counts: bool
    # The revision since which both it and the endpoint have existed.
    since: int


def read_reports(
    store: Store, keyspace: Keyspace, wanted: Collection[ReportKey]
) -> dict[ReportKey, FelixReport]:
    """Those of the reports that exist, by one request."""
    etcd_keys = {key: _etcd_keys(keyspace, key) for key in wanted if key.host}
    everything = {each for own in etcd_keys.values() for each in own if each}
    of_reports = {own[0] for own in etcd_keys.values()}
    found = store.get_entries(everything, without_value=everything - of_reports)
    reports = {}
    for key, own in etcd_keys.items():
        report, heartbeat, endpoint = map(found.get, own)
        if report:
            last_word = max(report.revision, heartbeat.revision if heartbeat else 0)
            reports[key] = FelixReport(
                felix.parse_status(report.value),
                report.revision,
                counts=endpoint is not None and last_word > endpoint.created,
                since=max(report.created, endpoint.created if endpoint else 0),
            )
    return reports


def reported_up(store: Store, keyspace: Keyspace, some_keys: Iterable[EtcdKey]) -> set[EtcdKey]:
    """Those of the keys that are endpoints, and whose VMs Felix says are running."""
    by_report = {
        felix.status_key(keyspace, ReportKey(*parts)): each
        for each in some_keys
        if each.kind is Kind.ENDPOINT and (parts := keys.parse_endpoint_name(each.name))
    }
    reports = store.get(by_report)
    return {by_report[k] for k in reports if felix.parse_status(reports[k].value) == felix.ACTIVE}


def reports_of_hosts(store: Store, keyspace: Keyspace, hosts: Collection[str]) -> felix.Reports:
    parse_status = functools.cache(felix.parse_status)
    found = store.get_under([felix.prefix_of_reports(keyspace, host) for host in hosts])
    return {
        key: parse_status(stored.value)
        for text, stored in found.items()
        if (key := felix.parse_key(keyspace, text)) and felix.is_storable(key.port_id)
    }


def _etcd_keys(keyspace: Keyspace, key: ReportKey) -> tuple[str, str, str]:
    """Of the report, its host's heartbeat, and its endpoint; the last is "" if it has no name."""
    name = keys.endpoint_name(*key)
    endpoint = keyspace.endpoint(name, key.port_id).key if name else ""
    return felix.status_key(keyspace, key), felix.heartbeat_key(keyspace, key.host), endpoint
