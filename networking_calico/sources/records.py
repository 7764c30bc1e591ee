"""Neutron's rows as records, in a number of queries that doesn't grow with the cloud."""

import sys
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import func, select

from networking_calico.model.bindings import migration_target
from networking_calico.model.records import Port, QosLimit, Rule, SecurityGroup, Subnet
from networking_calico.sources import schema as s
from networking_calico.sources.database import Ids, Query, Snapshot


def _columns(table: Any, names: str) -> list[Any]:
    return [table.c[name] for name in names.split()]


def _query(table: Any, names: str) -> Query:
    return Query(select(*_columns(table, names)))


_SUBNETS = _query(
    s.subnets, "id network_id cidr gateway_ip enable_dhcp ipv6_ra_mode ipv6_address_mode"
)
_ROUTES = _query(s.routes, "subnet_id destination nexthop")
_DNS_SERVERS = _query(s.dns_servers, "subnet_id order address")

_GROUPS = _query(s.groups, "id stateful")
_RULES = _query(
    s.rules,
    "security_group_id id direction ethertype protocol port_range_min port_range_max "
    "remote_ip_prefix remote_group_id remote_address_group_id",
)
_GROUP_ADDRESSES = _query(s.group_addresses, "address_group_id address")

_PORTS = Query(
    select(
        *_columns(s.ports, "id project_id network_id mac_address device_id device_owner"),
        s.ports.c.admin_state_up,
        *_columns(s.bindings, "host profile"),
        s.port_security.c.port_security_enabled,
        *_columns(s.port_dns, "dns_name current_dns_domain"),
        s.port_qos.c.policy_id,
    ).select_from(
        s.ports.outerjoin(s.bindings, s.is_active_binding)
        .outerjoin(s.port_security, s.port_security.c.port_id == s.ports.c.id)
        .outerjoin(s.port_dns, s.port_dns.c.port_id == s.ports.c.id)
        .outerjoin(s.port_qos, s.port_qos.c.port_id == s.ports.c.id)
    )
)
_NETWORKS = Query(
    select(s.networks.c.id, s.networks.c.name, s.network_qos.c.policy_id).select_from(
        s.networks.outerjoin(s.network_qos, s.network_qos.c.network_id == s.networks.c.id)
    )
)
_FIXED_IPS = Query(
    select(
        *_columns(s.allocations, "port_id ip_address"), func.coalesce(s.subnets.c.gateway_ip, "")
    ).select_from(s.allocations.join(s.subnets, s.subnets.c.id == s.allocations.c.subnet_id))
)
_PORT_GROUPS = _query(s.port_groups, "port_id security_group_id")
_GROUP_NAMES = _query(s.groups, "id name")
_PAIRS = _query(s.address_pairs, "port_id ip_address")
_FLOATING_IPS = _query(s.floating_ips, "fixed_port_id fixed_ip_address floating_ip_address")
_BANDWIDTH_LIMITS = _query(s.bandwidth_limits, "qos_policy_id direction max_kbps max_burst_kbps")
_PACKET_RATE_LIMITS = _query(s.packet_rate_limits, "qos_policy_id direction max_kpps")


def read_subnets(snapshot: Snapshot, ids: Ids) -> dict[str, Subnet]:
    routes = snapshot.grouped(_ROUTES, ids)
    servers = snapshot.grouped(_DNS_SERVERS, ids)
    return {
        subnet_id: Subnet(
            subnet_id,
            network_id,
            cidr,
            gateway_ip,
            bool(enable_dhcp),
            ra_mode,
            address_mode,
            routes.get(subnet_id, ()),
            tuple(address for _, address in servers.get(subnet_id, ())),
        )
        for subnet_id, network_id, cidr, gateway_ip, enable_dhcp, ra_mode, address_mode in (
            snapshot.rows(_SUBNETS, ids)
        )
    }


def read_groups(snapshot: Snapshot, ids: Ids) -> dict[str, SecurityGroup]:
    rows = snapshot.rows(_RULES, ids)
    address_groups = {row[-1] for row in rows} - {None}
    members = snapshot.grouped(_GROUP_ADDRESSES, address_groups)
    addresses = {each: _values(members.get(each, ())) for each in address_groups}

    rules = defaultdict(list)
    for row in rows:
        rules[row[0]].append(Rule._make((*row[1:-1], addresses.get(row[-1]))))
    return {
        group_id: SecurityGroup(group_id, bool(stateful), tuple(sorted(rules[group_id])))
        for group_id, stateful in snapshot.rows(_GROUPS, ids)
    }


def read_ports(snapshot: Snapshot, ids: Ids) -> dict[str, Port]:
    """Ports of every owner, bound or not."""
    # In a large cloud, rows take more memory than records. So those that shrink most come first,
    # and each row is let go as it is used.
    groups = _groups_by_port(snapshot, ids)
    fixed_ips = snapshot.grouped(_FIXED_IPS, ids)
    rows = deque(snapshot.rows(_PORTS, ids))
    if not rows:
        return {}
    networks = {row[0]: row for row in snapshot.rows(_NETWORKS, {row[2] for row in rows})}
    policies = {row[-1] for row in (*rows, *networks.values())} - {None}
    qos = _qos_limits(snapshot, policies)
    pairs = snapshot.grouped(_PAIRS, ids)
    floating_ips = snapshot.grouped(_FLOATING_IPS, ids)

    ports = {}
    while rows:
        (port_id, project_id, network, mac, device_id, owner, admin_state_up,
         host, profile, port_security, dns_name, domain, policy_id) = rows.popleft()  # fmt: skip
        network_id, network_name, network_policy_id = networks[network]
        ports[port_id] = Port(
            port_id,
            sys.intern(project_id or ""),
            network_id,
            network_name or "",
            mac,
            device_id,
            sys.intern(owner),
            bool(admin_state_up),
            sys.intern(host or ""),
            migration_target(profile, host),
            port_security is None or bool(port_security),
            dns_name or "",
            domain or "",
            fixed_ips.pop(port_id, ()),
            _values(pairs[port_id]) if port_id in pairs else (),
            groups.pop(port_id, ()),
            floating_ips.get(port_id, ()),
            qos.get(policy_id or network_policy_id, ()),
        )
    return ports


def _groups_by_port(snapshot: Snapshot, ids: Ids) -> dict[str, tuple[tuple[str, str], ...]]:
    members: dict[str, tuple[str, ...]] = {}
    for port_id, group_id in snapshot.rows(_PORT_GROUPS, ids):
        members[port_id] = (*members.get(port_id, ()), group_id)
    combinations = set(members.values())
    names = dict(snapshot.rows(_GROUP_NAMES, set().union(*combinations)))
    named = {own: tuple((each, names[each] or "") for each in sorted(own)) for own in combinations}
    return {port_id: named[own] for port_id, own in members.items()}


def _qos_limits(snapshot: Snapshot, policies: Collection[str]) -> dict[str, tuple[QosLimit, ...]]:
    limits = defaultdict(list)
    for policy_id, direction, kbps, burst_kbps in snapshot.rows(_BANDWIDTH_LIMITS, policies):
        limits[policy_id].append(QosLimit(direction, kbps or 0, burst_kbps or 0))
    for policy_id, direction, kpps in snapshot.rows(_PACKET_RATE_LIMITS, policies):
        limits[policy_id].append(QosLimit(direction, max_kpps=kpps or 0))
    return {policy_id: tuple(sorted(own)) for policy_id, own in limits.items()}


def _values(rows: Iterable[tuple[str]]) -> tuple[str, ...]:
    return tuple(value for (value,) in rows)
