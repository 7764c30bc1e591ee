"""Which ports with an endpoint have which addresses."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from sqlalchemy import func, select

from networking_calico.model import addresses, bindings, clashes
from networking_calico.model.clashes import Claim
from networking_calico.sources import schema as s
from networking_calico.sources.database import Query, Snapshot

# For each role: the columns with the address and with the port.
_ROLES = {
    clashes.FIXED_IP: (s.allocations.c.ip_address, s.allocations.c.port_id),
    clashes.ADDRESS_PAIR: (s.address_pairs.c.ip_address, s.address_pairs.c.port_id),
    clashes.FLOATING_IP: (s.floating_ips.c.floating_ip_address, s.floating_ips.c.fixed_port_id),
}


def _holders(address: Any, port_id: Any) -> Query:
    ports = s.ports.c
    columns = (ports.id, ports.project_id, ports.device_owner, ports.device_id, s.bindings.c.host)
    return Query(
        select(address, *columns, ports.admin_state_up).select_from(
            address.table.join(s.ports, ports.id == port_id).join(s.bindings, s.is_active_binding)
        )
    )


_ADDRESSES = {role: Query(select(port, address)) for role, (address, port) in _ROLES.items()}
_HOLDERS = {role: _holders(*columns) for role, columns in _ROLES.items()}
_REPEATED_FIXED_IPS = (
    select(s.allocations.c.ip_address).group_by(s.allocations.c.ip_address).having(func.count() > 1)
)


def read_claims(snapshot: Snapshot, port_ids: Collection[str] | None) -> Iterator[Claim]:
    """Every claim to an address of these ports'. With None, to any that two ports may have."""
    texts: list[str] = []
    for role, query in _ADDRESSES.items():
        if port_ids is None and role == clashes.FIXED_IP:
            texts += (address for (address,) in snapshot.fetch(_REPEATED_FIXED_IPS))
        else:
            texts += (address for port_id, address in snapshot.rows(query, port_ids) if port_id)
    wanted = set(_single_addresses(texts))

    for role, query in _HOLDERS.items():
        is_pair = role == clashes.ADDRESS_PAIR
        rows = _pairs_with(snapshot, wanted) if is_pair else snapshot.rows(query, wanted)
        for text, port_id, project_id, owner, device_id, host, admin_state_up in rows:
            if bindings.calls_for_endpoint(owner, device_id, host, admin_state_up, True):
                for address in wanted.intersection(_single_addresses([text])):
                    yield Claim(address, port_id, project_id or "", role)


def _pairs_with(snapshot: Snapshot, wanted: Collection[str]) -> list[Any]:
    """A pair is stored as it was typed. An IPv6 address has too many spellings to ask for."""
    query = _HOLDERS[clashes.ADDRESS_PAIR]
    ipv4 = {each + length for each in wanted if ":" not in each for length in ("", "/32")}
    rows = list(snapshot.rows(query, ipv4))
    if any(":" in each for each in wanted):
        rows += snapshot.fetch(query.for_all.where(s.address_pairs.c.ip_address.contains(":")))
    return rows


def _single_addresses(texts: Iterable[str]) -> Iterator[str]:
    for prefix in map(addresses.parse_prefix, texts):
        if prefix and prefix.num_addresses == 1:
            yield str(prefix.network_address)
