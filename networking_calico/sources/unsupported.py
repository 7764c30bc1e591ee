"""Find what Neutron accepts and stores, but Calico ignores or does in another way."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from networking_calico.db.database import Query, Snapshot
from networking_calico.model import addresses, bindings, felix
from networking_calico.sources import schema as s

_WITH_LENGTH = sa.select(s.address_pairs.c.port_id, s.address_pairs.c.ip_address).where(
    s.address_pairs.c.ip_address.like("%/%"), s.address_pairs.c.ip_address.not_like("%.%/32")
)
_RUNNING_PAIRS = Query(
    sa.select(
        s.address_pairs.c.port_id, s.address_pairs.c.ip_address, s.ports.c.device_owner
    ).where(s.ports.c.id == s.address_pairs.c.port_id, s.ports.c.status == felix.ACTIVE)
)


class NoEffect(NamedTuple):
    """A row of some table that asks for something which Calico doesn't do."""

    object_type: str
    id_column: Any
    reason: str
    # For a resync of some ports: the column with an affected port's ID, and the join to it.
    port_column: Any
    join: Any = sa.true()


_fips = s.floating_ips.c
CASES = (
    NoEffect(
        "router",
        s.router_routes.c.router_id,
        "its static routes have no effect: Calico doesn't implement routers",
        _fips.fixed_port_id,
        _fips.router_id == s.router_routes.c.router_id,
    ),
    NoEffect(
        "router",
        s.gateway_qos.c.router_id,
        "its gateway's QoS policy has no effect; attach the policy to ports or networks",
        _fips.fixed_port_id,
        _fips.router_id == s.gateway_qos.c.router_id,
    ),
    NoEffect(
        "floating_ip",
        s.floating_ip_qos.c.fip_id,
        "its QoS policy has no effect; attach the policy to the port",
        _fips.fixed_port_id,
        _fips.id == s.floating_ip_qos.c.fip_id,
    ),
    NoEffect(
        "floating_ip",
        s.port_forwardings.c.floatingip_id,
        "its port forwarding has no effect: Calico translates only whole addresses",
        s.port_forwardings.c.internal_neutron_port_id,
    ),
)
_FAILED_BINDINGS = Query(
    sa.select(s.bindings.c.port_id, s.bindings.c.host, s.ports.c.device_owner)
    # An outer join makes the server filter the bindings first, which is ten times as quick.
    .outerjoin_from(s.bindings, s.ports, s.ports.c.id == s.bindings.c.port_id)
    .where(s.bindings.c.vif_type == "binding_failed", s.has_active_status)
)


def read_cases(
    snapshot: Snapshot, port_ids: Collection[str] | None
) -> Iterator[tuple[NoEffect, str]]:
    """Each case with its object's ID: those that concern these ports or, with None, all."""
    for case in CASES:
        if port_ids is None:
            rows = snapshot.fetch(sa.select(case.id_column))
        else:
            concerned = sa.select(case.port_column, case.id_column.label("of")).where(case.join)
            rows = snapshot.rows(Query(concerned), port_ids)
        yield from ((case, object_id) for object_id in sorted({row[-1] for row in rows}))


def read_failed_bindings(snapshot: Snapshot, port_ids: Collection[str] | None) -> list[Any]:
    """The ID, the host and the device owner of each port that no driver could bind."""
    return sorted(snapshot.rows(_FAILED_BINDINGS, port_ids))


def wide_pairs(snapshot: Snapshot) -> list[tuple[str, addresses.Network]]:
    """The address pairs that are left out for being more than one address, with their ports."""
    pairs = (
        (port_id, addresses.parse_prefix(text)) for port_id, text in snapshot.fetch(_WITH_LENGTH)
    )
    return sorted(
        ((port_id, net) for port_id, net in pairs if net and net.num_addresses > 1), key=str
    )


def count_all(snapshot: Snapshot) -> dict[str, int]:
    """How much there is that has no effect, by the name of ``status``'s figure."""
    return {
        "shared_address_pairs": len(pairs_on_several_running_ports(snapshot, None)),
        "wide_address_pairs": len(wide_pairs(snapshot)),
        "features_without_effect": len(list(read_cases(snapshot, None))),
    }


def pairs_on_several_running_ports(
    snapshot: Snapshot, port_ids: Collection[str] | None
) -> dict[str, set[str]]:
    """The ACTIVE VM ports of each such address that one of these ports has or, with None, any."""
    if port_ids is not None and not snapshot.rows(_RUNNING_PAIRS, port_ids):
        return {}
    holders, single = defaultdict(set), functools.cache(addresses.single)
    for port_id, text, owner in snapshot.rows(_RUNNING_PAIRS, None):
        if bindings.is_workload(owner) and (address := single(text)):
            holders[address].add(port_id)
    wanted = None if port_ids is None else set(port_ids)
    return {
        address: ids
        for address, ids in holders.items()
        if len(ids) > 1 and (wanted is None or ids & wanted)
    }
