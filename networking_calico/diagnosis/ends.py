"""Work out what an operator means by each end of a trace. These are plain functions of facts."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from networking_calico.errors import Error, InputError
from networking_calico.model import bindings
from networking_calico.model.grants import Range
from networking_calico.model.records import Port
from networking_calico.model.text import some_of
from networking_calico.policy.datastore import Datastore


class NoSingleEndError(Error):
    """An end is unknown or, with ``candidates``, ambiguous."""

    def __init__(self, message: str, candidates: Collection[str] = ()) -> None:
        super().__init__(f"{message}: {some_of(candidates)}" if candidates else message)
        self.candidates = sorted(candidates)


class Match(NamedTuple):
    """What Neutron has for the text of one end."""

    what: str
    address: str  # "" unless the text is one
    ports: Mapping[str, Port | None]  # by ID; None for a port that only etcd knows
    subnet: Range | None = None  # the one that holds the address, if no port has it

    @property
    def addresses(self) -> set[str]:
        """Those that the packet may turn out to have."""
        fixed = {each for port in self.ports.values() if port for each, _ in port.fixed_ips}
        return (fixed | {self.address}) - {""}


class End(NamedTuple):
    what: str
    address: str
    port_ids: tuple[str, ...] = ()  # none for an address outside the cloud
    is_named_port: bool = False  # so no other port that has the address is meant
    cut_off: str = ""  # why it can neither send nor receive
    doubt: str = ""


def resolve(source: Match, destination: Match, datastore: Datastore) -> tuple[End, End, list[str]]:
    """Returns the two ends, and a note of each choice that was made."""
    notes = []
    own, others = _addresses(source, datastore), _addresses(destination, datastore)
    versions = {":" in each for each in own} & {":" in each for each in others}
    if not versions:
        raise InputError(
            f"{source.what!r} and {destination.what!r} have no IP version in common: one has "
            f"{some_of(own)}, and the other {some_of(others)}"
        )
    if len(versions) > 1:
        notes.append("Both ends have IPv6 too. To trace that, give an IPv6 address.")
    from_address = _only_one(source, [each for each in own if (":" in each) == min(versions)])
    to_address = _only_one(destination, [each for each in others if (":" in each) == min(versions)])
    if (fixed := _fixed_ip_of(from_address, source, datastore)) != from_address:
        notes.append(f"A floating IP is inbound only, so the VM sends from its fixed IP, {fixed}.")

    ends = _end(source, fixed, datastore), _end(destination, to_address, datastore)
    if not any(end.port_ids for end in ends):
        raise NoSingleEndError(f"no port has {fixed} or {to_address}, in Neutron or in etcd")
    return *ends, notes


def _addresses(match: Match, datastore: Datastore) -> list[str]:
    if match.address:
        return [match.address]
    [(port_id, port)] = match.ports.items()
    stored = (each.own_addresses for each in datastore.endpoints if each.port_id == port_id)
    found = [address for address, _ in port.fixed_ips] if port else []
    if not (found := found or sorted({address for own in stored for address in own})):
        raise NoSingleEndError(f"port {port_id} has no address")
    return found


def _only_one(match: Match, addresses: Sequence[str]) -> str:
    if len(addresses) > 1:
        raise NoSingleEndError(f"{match.what!r} has several addresses; give one", addresses)
    return addresses[0]


def _fixed_ip_of(address: str, match: Match, datastore: Datastore) -> str:
    """The address itself, unless it is a floating IP."""
    found = {fixed for _, fixed in datastore.receivers_of(address)} or {
        fixed
        for port in match.ports.values()
        if port
        for fixed, floating in port.floating_ips
        if floating == address
    }
    return _only_one(match, sorted(found)) if found else address


def _end(match: Match, address: str, datastore: Datastore) -> End:
    holders = {endpoint.port_id for endpoint, _ in datastore.receivers_of(address)}
    ports = match.ports
    vms = {
        each for each, port in ports.items() if not port or bindings.is_workload(port.device_owner)
    }
    if vms and not match.address:
        cut_off = "" if vms & holders else _no_endpoint(vms, address, holders)
        return End(match.what, address, tuple(vms), is_named_port=True, cut_off=cut_off)
    if holders:
        return End(match.what, address, tuple(sorted(holders | vms)))
    if ports:
        end = End(match.what, address, tuple(sorted(vms or ports)))
        owners = {port.device_owner for port in ports.values() if port} - {""}
        if vms or not owners:
            return end._replace(cut_off=_no_endpoint(end.port_ids, address, ()))
        return end._replace(doubt=f"{address} is not a VM's, but belongs to {some_of(owners)}")
    return _without_port(match)


def _no_endpoint(port_ids: Collection[str], address: str, holders: Collection[str]) -> str:
    reason = f"port {some_of(port_ids)} has no endpoint with {address} in etcd"
    return f"{reason}; port {some_of(holders)} has that address" if holders else reason


def _without_port(match: Match) -> End:
    end, subnet = End(match.what, match.address), match.subnet
    if subnet is None:
        return end
    if match.address == subnet.gateway_ip:
        doubt = "is a subnet's gateway: a packet for the compute host itself is not evaluated"
        return end._replace(doubt=f"{match.address} {doubt}")
    raise NoSingleEndError(
        f"no VM has {match.address}, and it is not outside the cloud: it is in subnet {subnet.id}"
    )
