"""Warnings that are not drift: etcd matches Neutron, but Calico won't do what was asked."""

from collections.abc import Collection, Iterator

from networking_calico.db.database import Snapshot
from networking_calico.mirror.object_type import Backends
from networking_calico.mirror.ports import PORTS
from networking_calico.model import addresses, bindings
from networking_calico.model.plan import Notice
from networking_calico.model.records import Port
from networking_calico.sources import unsupported
from networking_calico.sources.policies import stranded_policies
from networking_calico.util.text import some_of

SECURITY_GROUPS_OFF = Notice(
    "option",
    "[securitygroup] enable_security_group",
    "it is false, so new ports have no security group, and Felix drops all their traffic that no "
    "Calico policy of yours allows",
)
STRANDED = (
    "it is in the namespace of a region that has no Neutron, so it applies to no VM here. Apply it "
    "again with the namespace {}, or delete it"
)


def find_warnings(backends: Backends, port_ids: Collection[str] | None) -> tuple[Notice, ...]:
    """The warnings that concern these ports, or with None, the whole cloud."""
    found = no_effects(backends, port_ids)
    with backends.database.snapshot() as snapshot:
        found += tuple(_pairs_on_several_vms(snapshot, port_ids))
    return (*found, *(_stranded(backends) if port_ids is None else ()))


def _stranded(backends: Backends) -> list[Notice]:
    reason = STRANDED.format(backends.keyspace.namespace)
    return [
        Notice("policy", each, reason)
        for each in stranded_policies(backends.store, backends.keyspace)
    ]


def no_effects(backends: Backends, port_ids: Collection[str] | None) -> tuple[Notice, ...]:
    """The warnings that the ``explain`` command doesn't work out for itself."""
    found = [] if backends.settings.has_security_groups else [SECURITY_GROUPS_OFF]
    with backends.database.snapshot() as snapshot:
        for case, object_id in unsupported.read_cases(snapshot, port_ids):
            found.append(Notice(case.object_type, object_id, case.reason))
        for port_id, host, owner in unsupported.read_failed_bindings(snapshot, port_ids):
            if bindings.is_workload(owner):
                reason = f"its binding on host {host!r} failed, so Nova can't plug it"
                found.append(Notice("port", port_id, reason))
    return tuple(found)


def ports_without_endpoint(backends: Backends, port_ids: Collection[str]) -> list[Notice]:
    """Say why ports named by the operator have no endpoint. A full resync doesn't report these."""
    if not port_ids:
        return []
    with backends.database.snapshot() as snapshot:
        ports = PORTS.read_each(snapshot, port_ids).records.values()
    reasons = ((port.id, bindings.why_no_endpoint(port)) for port in ports)
    return [Notice("port", each, f"it has no endpoint: {why}") for each, why in reasons if why]


def routes_pair(port: Port, address: str) -> bool:
    """Whether the port has this address pair, and has not lost it to the address's owner."""
    is_lost = any(loss.address == address for loss in port.losses)
    return address in map(addresses.single, port.address_pairs) and not is_lost


def _pairs_on_several_vms(snapshot: Snapshot, port_ids: Collection[str] | None) -> Iterator[Notice]:
    """One warning for each address, on the first of its ports that is in scope."""
    if not (shared := unsupported.pairs_on_several_running_ports(snapshot, port_ids)):
        return
    ports = PORTS.read_each(snapshot, set().union(*shared.values())).records.values()
    routed = {
        (port.id, address)
        for port in ports
        for address in map(addresses.single, port.address_pairs)
        if address and routes_pair(port, address)
    }
    for address, ids in sorted(shared.items()):
        holders = {each for each in ids if (each, address) in routed}
        named = holders if port_ids is None else holders.intersection(port_ids)
        if named and (others := holders - {min(named)}):
            reason = (
                f"its address pair {address} is also on the running port {some_of(others)}. "
                "Traffic won't follow its holder: keep it on one port, and move it at a failover"
            )
            yield Notice("port", min(named), reason)
