"""Neutron's rows as records, in a fixed number of queries for a page of objects."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlalchemy import exists, func, select

from networking_calico.db.database import IdRange, Ids, Query, Snapshot
from networking_calico.model.addresses import UNDELEGATED_PREFIX
from networking_calico.model.bindings import migration_target
from networking_calico.model.records import (
    AddressGroup,
    DhcpOption,
    IdleFloatingIp,
    Port,
    QosLimit,
    Rule,
    SecurityGroup,
    Subnet,
)
from networking_calico.sources import relations, rivals
from networking_calico.sources import schema as s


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
_RULE_KINDS = (s.rules.c.security_group_id, s.rules.c.remote_address_group_id)
_RULE_COUNTS = Query(select(*_RULE_KINDS, func.count()).group_by(*_RULE_KINDS))
_ADDRESS_BYTES = Query(
    select(
        s.group_addresses.c.address_group_id,
        func.sum(func.length(s.group_addresses.c.address) + len('"",')),
    ).group_by(s.group_addresses.c.address_group_id)
)
_NAMED_ADDRESS_GROUPS = Query(
    select(s.address_groups.c.id).where(
        exists().where(s.rules.c.remote_address_group_id == s.address_groups.c.id)
    )
)
_USUAL_RULE_BYTES = 150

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
    select(*_columns(s.networks, "id name admin_state_up"), s.network_qos.c.policy_id).select_from(
        s.networks.outerjoin(s.network_qos, s.network_qos.c.network_id == s.networks.c.id)
    )
)
_FIXED_IPS = Query(
    select(
        *_columns(s.allocations, "port_id ip_address"),
        func.coalesce(s.subnets.c.gateway_ip, ""),
    )
    # An outer join makes the server start from the ports, not from their few subnets.
    .select_from(s.allocations.outerjoin(s.subnets, s.subnets.c.id == s.allocations.c.subnet_id))
    .where(func.coalesce(s.subnets.c.cidr, "") != UNDELEGATED_PREFIX)
)
_PORT_GROUPS = _query(s.port_groups, "port_id security_group_id")
_GROUP_NAMES = _query(s.groups, "id name")
_PAIRS = _query(s.address_pairs, "port_id ip_address")
_DHCP_OPTIONS = _query(s.dhcp_options, "port_id ip_version opt_name opt_value")
_FLOATING_IPS = Query(
    select(
        *_columns(s.floating_ips, "fixed_port_id fixed_ip_address floating_ip_address"),
        *_columns(s.floating_ips, "router_id floating_network_id"),
        s.is_disabled(s.routers, s.floating_ips.c.router_id),
        s.is_disabled(s.networks, s.floating_ips.c.floating_network_id),
    )
)
_BANDWIDTH_LIMITS = _query(s.bandwidth_limits, "qos_policy_id direction max_kbps max_burst_kbps")
_PACKET_RATE_LIMITS = _query(s.packet_rate_limits, "qos_policy_id direction max_kpps")
# Read ports as an ID range if it holds fewer than this many ports for each one wanted. Sending an
# ID with each query costs about half as much as reading an unwanted port.
_MAX_RANGE_OVERREAD = 1.5
_MIN_IDS_FOR_RANGE = 100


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
        rules[row[0]].append(Rule._make((*row[1:-1], addresses.get(row[-1]), row[-1])))
    return {
        group_id: SecurityGroup(group_id, bool(stateful), tuple(sorted(rules[group_id])))
        for group_id, stateful in snapshot.rows(_GROUPS, ids)
    }


def read_group_names(snapshot: Snapshot, ids: Collection[str]) -> dict[str, str]:
    return {group_id: name or "" for group_id, name in snapshot.rows(_GROUP_NAMES, ids)}


def read_address_groups(snapshot: Snapshot, ids: Ids) -> dict[str, AddressGroup]:
    named = {address_group_id for (address_group_id,) in snapshot.rows(_NAMED_ADDRESS_GROUPS, ids)}
    members = snapshot.grouped(_GROUP_ADDRESSES, named)
    return {each: AddressGroup(each, _values(members.get(each, ()))) for each in named}


def estimate_policies(snapshot: Snapshot, ids: Collection[str]) -> dict[str, int]:
    """Estimate the policies' bytes in SQL, without fetching any rule or address.

    A policy is counted with its address groups even if they are sets, since those may have to be
    written first.
    """
    rules = snapshot.rows(_RULE_COUNTS, ids)
    address_bytes = estimate_network_sets(snapshot, {row[1] for row in rules} - {None})
    sizes: dict[str, int] = defaultdict(int)
    for group_id, address_group_id, count in rules:
        sizes[group_id] += count * (_USUAL_RULE_BYTES + address_bytes.get(address_group_id, 0))
    return dict(sizes)


def estimate_network_sets(snapshot: Snapshot, ids: Collection[str]) -> dict[str, int]:
    return {group_id: int(size) for group_id, size in snapshot.rows(_ADDRESS_BYTES, ids)}


def read_ports(snapshot: Snapshot, ids: Ids) -> dict[str, Port]:
    """Ports of every owner, bound or not."""
    if ids is None or isinstance(ids, IdRange) or not (around := _tight_range(snapshot, ids)):
        return _read_ports(snapshot, ids)
    found = {each: port for each, port in _read_ports(snapshot, around).items() if each in ids}
    # The database's order need not be Python's, so the range may have missed a port.
    return found | _read_ports(snapshot, set(ids) - found.keys())


def _tight_range(snapshot: Snapshot, ids: Collection[str]) -> IdRange | None:
    """The range from the first of many ports to the last, if it holds few others."""
    if len(ids) < _MIN_IDS_FOR_RANGE or not all(map(str.isascii, ids)):
        return None
    around = IdRange(after=min(ids)[:-1], last=max(ids))
    too_many = int(len(ids) * _MAX_RANGE_OVERREAD)
    return None if relations.nth_id(snapshot, s.ports, around, too_many) else around


def _read_ports(snapshot: Snapshot, ids: Ids) -> dict[str, Port]:
    rows = snapshot.rows(_PORTS, ids)
    if not rows:
        return {}
    groups = _groups_by_port(snapshot, ids)
    fixed_ips = snapshot.grouped(_FIXED_IPS, ids)
    networks = {row[0]: row for row in snapshot.rows(_NETWORKS, {row[2] for row in rows})}
    policies = {row[-1] for row in (*rows, *networks.values())} - {None}
    qos = _qos_limits(snapshot, policies)
    pairs = snapshot.grouped(_PAIRS, ids)
    floating_ips, idle_floating_ips = _floating_ips(snapshot, ids)

    ports: dict[str, Port] = {}
    for row in rows:
        (port_id, project_id, network, mac, device_id, owner, admin_state_up,
         host, profile, port_security, dns_name, domain, policy_id) = row  # fmt: skip
        network_id, network_name, network_is_up, network_policy_id = networks[network]
        port = Port(
            port_id,
            project_id or "",
            network_id,
            network_name or "",
            mac,
            device_id,
            owner,
            bool(admin_state_up),
            host or "",
            migration_target(profile, host),
            port_security is None or bool(port_security),
            dns_name or "",
            domain or "",
            fixed_ips.get(port_id, ()),
            _values(pairs[port_id]) if port_id in pairs else (),
            groups.get(port_id, ()),
            floating_ips.get(port_id, ()),
            qos.get(policy_id or network_policy_id, ()),
            network_is_up=network_is_up is None or bool(network_is_up),
            idle_floating_ips=idle_floating_ips.get(port_id, ()),
        )
        # Of the joined tables, only that of bindings can have several rows for a port.
        ports[port_id] = _with_both_bindings(ports[port_id], port) if port_id in ports else port
    for port_id, options in snapshot.grouped(_DHCP_OPTIONS, ids).items():
        if port_id in ports:
            own = tuple(map(DhcpOption._make, options))
            ports[port_id] = ports[port_id]._replace(dhcp_options=own)
    for port_id, losses in rivals.read_losses(snapshot, ids, ports.values()).items():
        ports[port_id] = ports[port_id]._replace(losses=losses)
    return ports


def _with_both_bindings(known: Port, other: Port) -> Port:
    both = {(known.host, known.migrating_to), (other.host, other.migrating_to)}
    first, *rest = sorted(each for each in both.union(known.other_bindings) if each[0])
    return known._replace(host=first[0], migrating_to=first[1], other_bindings=tuple(rest))


def _floating_ips(
    snapshot: Snapshot, ids: Ids
) -> tuple[dict[str, tuple[tuple[str, str], ...]], dict[str, tuple[IdleFloatingIp, ...]]]:
    """For each port: the floating IPs that are translated, and those that are not."""
    live, idle = defaultdict(list), defaultdict(list)
    for row in snapshot.rows(_FLOATING_IPS, ids):
        port_id, fixed, floating, router_id, network_id, router_is_off, network_is_off = row
        if router_is_off:
            idle[port_id].append(IdleFloatingIp(floating, "router", router_id))
        elif network_is_off:
            idle[port_id].append(IdleFloatingIp(floating, "network", network_id))
        elif port_id:
            live[port_id].append((fixed, floating))
    return _sorted_tuples(live), _sorted_tuples(idle)


def _groups_by_port(snapshot: Snapshot, ids: Ids) -> dict[str, tuple[tuple[str, str], ...]]:
    members: dict[str, tuple[str, ...]] = {}
    for port_id, group_id in snapshot.rows(_PORT_GROUPS, ids):
        members[port_id] = (*members.get(port_id, ()), group_id)
    combinations = set(members.values())
    names = read_group_names(snapshot, set().union(*combinations))
    named = {own: tuple((each, names[each]) for each in sorted(own)) for own in combinations}
    return {port_id: named[own] for port_id, own in members.items()}


def _qos_limits(snapshot: Snapshot, policies: Collection[str]) -> dict[str, tuple[QosLimit, ...]]:
    limits = defaultdict(list)
    for policy_id, direction, kbps, burst_kbps in snapshot.rows(_BANDWIDTH_LIMITS, policies):
        limits[policy_id].append(QosLimit(direction, kbps or 0, burst_kbps or 0))
    for policy_id, direction, kpps in snapshot.rows(_PACKET_RATE_LIMITS, policies):
        limits[policy_id].append(QosLimit(direction, max_kpps=kpps or 0))
    return _sorted_tuples(limits)


def _sorted_tuples(lists: Mapping[str, list[Any]]) -> dict[str, tuple[Any, ...]]:
    return {key: tuple(sorted(own)) for key, own in lists.items()}


def _values(rows: Iterable[tuple[str]]) -> tuple[str, ...]:
    return tuple(value for (value,) in rows)
