"""Find rivals: ports with the same address. They are rare, so the case of none is kept cheap."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.sql.expression import TableClause

from networking_calico.db.database import Ids, Query, Snapshot, in_lists
from networking_calico.model import addresses, bindings, keys
from networking_calico.model.ownership import Age, Claim, Rank, losses_by_port
from networking_calico.model.records import Loss, Port, Role
from networking_calico.sources import ranges, relations
from networking_calico.sources import schema as s


class _Holding(NamedTuple):
    """One port's use of an address, whether or not the port should have an endpoint."""

    port_id: str
    role: Role
    subnet_id: str | None  # None for a pair
    is_idle: bool  # a floating IP whose router or network is disabled


class _Claimant(NamedTuple):
    project_id: str
    network_id: str
    age: Age


def _listed(name: str) -> Any:
    return sa.bindparam(name, expanding=True)


_allocations, _pairs, _floating = s.allocations.c, s.address_pairs.c, s.floating_ips.c
_twin = s.allocations.alias("twin").c
# A floating IP is allocated to a port of its own, so this also finds a clash with one.
_ALLOCATED_TWICE = Query(
    sa.select(_allocations.port_id, _allocations.ip_address).where(
        _twin.ip_address == _allocations.ip_address, _twin.subnet_id != _allocations.subnet_id
    )
)
_FIXED, *_PAIRS_AND_FLOATING = (
    sa.select(port_id, address).where(port_id.in_(_listed("ids")))
    for port_id, address in (
        (_allocations.port_id, _allocations.ip_address),
        (_pairs.port_id, _pairs.ip_address),
        (_floating.fixed_port_id, _floating.floating_ip_address),
    )
)
_ADDRESSES_OF_PORTS = sa.union_all(_FIXED, *_PAIRS_AND_FLOATING)
_DOUBTFUL = sa.union_all(_ALLOCATED_TWICE.for_some, *_PAIRS_AND_FLOATING)
_IS_IDLE_FLOATING_IP = sa.or_(
    s.is_disabled(s.routers, _floating.router_id),
    s.is_disabled(s.networks, _floating.floating_network_id),
)
# Neutron stores a pair as it was typed. Match IPv4 as a bare address or a /32, and also fetch any
# with 3 or more characters after the slash, such as a netmask or "/032". The spellings of an IPv6
# address differ only in letter case, colons and zeros, unless it ends in dotted IPv4 form.
# No index helps, so every row is tested. The tests of a family that is not wanted are left empty.
_BARE_DIGITS = sa.func.lower(
    sa.func.replace(
        sa.func.replace(sa.func.replace(_pairs.ip_address, ":", ""), "0", ""), "/128", ""
    )
)
_MAY_BE_WANTED_PAIR = sa.or_(
    _pairs.ip_address.in_(_listed("ipv4")),
    _pairs.ip_address.in_(_listed("ipv4_prefixes")),
    _pairs.ip_address.like(sa.bindparam("odd_ipv4")),
    _BARE_DIGITS.in_(_listed("ipv6_digits")),
    _pairs.ip_address.like(sa.bindparam("odd_ipv6")),
)
_HOLDINGS = sa.union_all(
    sa.select(
        _allocations.ip_address,
        _allocations.port_id,
        _floating.fixed_port_id,
        _allocations.subnet_id,
        _IS_IDLE_FLOATING_IP,
    )
    .select_from(s.allocations_with_floating_ips)
    .where(_allocations.ip_address.in_(_listed("addresses"))),
    sa.select(_pairs.ip_address, _pairs.port_id, sa.null(), sa.null(), sa.false()).where(
        _MAY_BE_WANTED_PAIR
    ),
)
_HOLDERS = Query(
    sa.select(
        *(s.ports.c[name] for name in ("id", "project_id", "network_id")),
        *(s.attributes.c.created_at, s.attributes.c.id.label("serial")),
        *(s.ports.c.device_owner, s.ports.c.device_id, s.bindings.c.host),
        *(s.port_is_enabled, s.port_has_address),
    ).select_from(
        s.ports.join(s.bindings, s.is_active_binding).join(
            s.attributes, s.attributes.c.id == s.ports.c.standard_attr_id
        )
    )
)


def read_losses(snapshot: Snapshot, ids: Ids, ports: Iterable[Port]) -> dict[str, tuple[Loss, ...]]:
    """The addresses that each port loses to a rival. ``ports`` are the records read for ``ids``.

    A fixed IP that has been allocated only once can't be lost, so it is not looked up.
    """
    doubtful = [address for _, address in snapshot.rows(_ALLOCATED_TWICE, ids)]
    own = set()
    for port in ports:
        own.add(port.id)
        if port.address_pairs or port.floating_ips:
            doubtful += (*port.address_pairs, *(external for _, external in port.floating_ips))
    contested = _contested(_holdings(snapshot, doubtful))
    losses = losses_by_port(_claims(snapshot, contested)) if contested else {}
    return {port_id: lost for port_id, lost in losses.items() if port_id in own}


def ports_of_addresses(snapshot: Snapshot, texts: Collection[str]) -> dict[str, set[str]]:
    """The ports that have each address, however it is spelt."""
    holdings = _holdings(snapshot, texts)
    return {text: _port_ids(holdings.get(addresses.single(text) or "", ())) for text in texts}


def rivals_of_ports(snapshot: Snapshot, port_ids: Collection[str]) -> dict[str, set[str]]:
    """For each port that shares an address: all the ports with such an address, itself included."""
    texts = [
        text
        for some in in_lists(filter(str.isascii, port_ids))
        for _, text in snapshot.fetch(_ADDRESSES_OF_PORTS, ids=some)
    ]
    rivals: dict[str, set[str]] = defaultdict(set)
    for holdings in _contested(_holdings(snapshot, texts)).values():
        holders = _port_ids(holdings)
        for port_id in holders.intersection(port_ids):
            rivals[port_id] |= holders
    return dict(rivals)


def rivals_behind(
    table: TableClause, snapshot: Snapshot, ids: Collection[str]
) -> dict[str, set[str]]:
    """For each network or router: the rivals of all the ports that it serves."""
    behind = {each: relations.ports_behind(snapshot, table, {each}) for each in ids}
    return {
        each: set().union(*rivals_of_ports(snapshot, own).values()) for each, own in behind.items()
    }


def contested_addresses(snapshot: Snapshot, port_ids: Collection[str]) -> set[str]:
    """The addresses of these ports that could be taken from another port."""
    texts = (text for some in in_lists(port_ids) for _, text in snapshot.fetch(_DOUBTFUL, ids=some))
    return set(_contested(_holdings(snapshot, texts)))


def claims_to(snapshot: Snapshot, wanted: Collection[str]) -> list[Claim]:
    return list(_claims(snapshot, _holdings(snapshot, wanted)))


def _holdings(snapshot: Snapshot, texts: Iterable[str]) -> dict[str, list[_Holding]]:
    """Who has each address, by its canonical form. Texts that aren't one address are skipped."""
    found = defaultdict(list)
    for some in in_lists({address for text in texts if (address := addresses.single(text))}):
        ipv4 = [address for address in some if ":" not in address]
        ipv6 = [address for address in some if ":" in address]
        rows = snapshot.fetch(
            _HOLDINGS,
            addresses=some,
            ipv4=ipv4,
            ipv4_prefixes=[f"{address}/32" for address in ipv4],
            odd_ipv4="%.%/___%" if ipv4 else "",
            ipv6_digits=[address.replace(":", "").replace("0", "") for address in ipv6],
            odd_ipv6="%:%.%" if ipv6 else "",
        )
        wanted = set(some)
        for text, port_id, floats_to, subnet_id, is_idle in rows:
            if port_id and (address := addresses.single(text)) in wanted:
                role = Role.FLOATING if floats_to else Role.FIXED if subnet_id else Role.PAIR
                found[address].append(
                    _Holding(floats_to or port_id, role, subnet_id, bool(is_idle))
                )
    return dict(found)


def _port_ids(holdings: Iterable[_Holding]) -> set[str]:
    return {each.port_id for each in holdings}


def _contested(holdings: Mapping[str, list[_Holding]]) -> dict[str, list[_Holding]]:
    return {address: own for address, own in holdings.items() if len(_port_ids(own)) > 1}


def _claims(snapshot: Snapshot, contested: Mapping[str, list[_Holding]]) -> Iterator[Claim]:
    holdings = [(address, each) for address, own in contested.items() for each in own]
    holders = _holders_with_endpoint(snapshot, {each.port_id for _, each in holdings})
    subnet_ids = {each.subnet_id for _, each in holdings if each.subnet_id}
    network_of_subnet = dict(snapshot.rows(relations.NETWORK_OF_SUBNET, subnet_ids))
    network_ids = {*network_of_subnet.values(), *(each.network_id for each in holders.values())}
    unbindable = ranges.unbindable_networks(snapshot, network_ids)
    public = ranges.shared_with_everyone(snapshot, s.network_shares, network_ids)
    subnets = defaultdict(list)
    for subnet in ranges.read_ranges(snapshot, network_ids):
        subnets[subnet.network_id].append(subnet)

    for address, (port_id, role, subnet_id, is_idle) in holdings:
        if is_idle or not (holder := holders.get(port_id)):
            continue
        network_id = network_of_subnet.get(subnet_id, holder.network_id)
        ages = [
            each.age
            for each in subnets[network_id]
            if (each.id == subnet_id if subnet_id else each.holds(address))
        ]
        if subnet_id and not ages:
            continue  # Its subnet waits for prefix delegation, so the address is not mirrored.
        rank = Rank(
            is_on_unbindable_network=holder.network_id in unbindable,
            is_pair=role is Role.PAIR,
            is_outside_subnets=not ages,
            is_on_private_network=network_id not in public,
            subnet_age=min(ages, default=("", 0)),
            port_age=holder.age,
        )
        yield Claim(address, port_id, holder.project_id, role, rank)


def _holders_with_endpoint(snapshot: Snapshot, port_ids: Collection[str]) -> dict[str, _Claimant]:
    holders = {}
    for row in snapshot.rows(_HOLDERS, port_ids):
        port_id, project_id, network_id, created_at, serial = row[:5]
        owner, device_id, host, is_enabled, has_address = row[5:]
        if bindings.calls_for_endpoint(
            owner, device_id, host, is_enabled, has_address
        ) and keys.endpoint_name(host, device_id, port_id):
            holders[port_id] = _Claimant(
                project_id or "", network_id, (str(created_at or ""), serial)
            )
    return holders
