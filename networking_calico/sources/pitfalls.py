"""What Calico does mirror, but won't behave as it would on a layer 2 network."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from networking_calico.db.database import Query, Snapshot
from networking_calico.model import addresses, bindings, felix
from networking_calico.sources import schema as s

_LACKS_GATEWAY = sa.and_(
    s.subnets.c.enable_dhcp == sa.true(),
    s.subnets.c.gateway_ip.is_(None),
    s.subnets.c.cidr != addresses.UNDELEGATED_PREFIX,
)
_WITHOUT_GATEWAY = sa.select(s.subnets.c.id).where(_LACKS_GATEWAY)
_WITHOUT_GATEWAY_BY_PORT = Query(
    sa.select(s.allocations.c.port_id, s.subnets.c.id).where(
        s.allocations.c.subnet_id == s.subnets.c.id, _LACKS_GATEWAY
    )
)
_RUNNING_PAIRS = Query(
    sa.select(
        s.address_pairs.c.port_id, s.address_pairs.c.ip_address, s.ports.c.device_owner
    ).where(s.ports.c.id == s.address_pairs.c.port_id, s.ports.c.status == felix.ACTIVE)
)


def dhcp_subnets_without_gateway(snapshot: Snapshot, port_ids: Collection[str] | None) -> list[str]:
    """Those of these ports or, with None, all."""
    if port_ids is None:
        rows = snapshot.fetch(_WITHOUT_GATEWAY)
    else:
        rows = snapshot.rows(_WITHOUT_GATEWAY_BY_PORT, port_ids)
    return sorted({row[-1] for row in rows})


def pairs_on_several_running_ports(
    snapshot: Snapshot, port_ids: Collection[str] | None
) -> dict[str, set[str]]:
    """The ACTIVE VM ports of each such address that one of these ports has or, with None, any."""
    if port_ids is not None and not snapshot.rows(_RUNNING_PAIRS, port_ids):
        return {}
    holders = defaultdict(set)
    for port_id, text, owner in snapshot.rows(_RUNNING_PAIRS, None):
        if bindings.is_workload(owner) and (address := addresses.single(text)):
            holders[address].add(port_id)
    wanted = None if port_ids is None else set(port_ids)
    return {
        address: ids
        for address, ids in holders.items()
        if len(ids) > 1 and (wanted is None or ids & wanted)
    }
