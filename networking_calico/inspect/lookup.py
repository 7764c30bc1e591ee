"""Find the ports that an operator means, and what etcd holds that bears on their traffic."""

import ipaddress
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from networking_calico.db.database import Database, Snapshot
from networking_calico.etcd.store import Store
from networking_calico.mirror.ports import scan_endpoints
from networking_calico.model import addresses, bindings, keys
from networking_calico.model.addresses import Network
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.keys import Keyspace
from networking_calico.model.ownership import Range
from networking_calico.model.records import Port
from networking_calico.model.resources import Documents
from networking_calico.policy.datastore import Datastore
from networking_calico.sources import objects, relations, rivals, schema
from networking_calico.util.errors import Error, InputError
from networking_calico.util.text import as_uuid, some_of

_MAC = re.compile(r"[0-9a-f]{2}([-:][0-9a-f]{2}){5}", re.IGNORECASE)


def find_ports(what: str, database: Database, store: Store, keyspace: Keyspace) -> list[str]:
    """The ports in Neutron that match. If there are none, those that only etcd still knows."""
    address, identifier, mac = as_address(what), as_uuid(what) or what, _as_mac(what)
    with database.snapshot() as snapshot:
        found = relations.existing(snapshot, schema.ports, {identifier})
        found |= relations.follow(snapshot, relations.PORTS_OF_SERVER, {what, identifier})
        found |= ports_of_address(snapshot, address) if address else set()
        found |= relations.follow(snapshot, relations.PORTS_OF_MAC, {mac} if mac else ())
        found = found or relations.ports_named(snapshot, what)
    if not found:
        found = (
            _by_value(store, keyspace, address, mac)
            if address or mac
            else _by_key(store, keyspace, identifier)
        )
    return sorted(found - {""})


def as_address(text: str) -> str | None:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return None


def _as_mac(text: str) -> str | None:
    return addresses.with_colons(text) if _MAC.fullmatch(text) else None


def ports_of_address(snapshot: Snapshot, address: str) -> set[str]:
    """A port that only reserves a virtual address is left out if VMs have that as a pair."""
    found: set[str] = set()
    for relation in relations.PORTS_OF_ADDRESS:
        found |= relations.follow(snapshot, relation, {address})
    others = rivals.ports_of_addresses(snapshot, {address})[address] - found
    if not others:
        return found
    ports = objects.read_ports(snapshot, found | others).values()
    vms = {port.id for port in ports if bindings.is_workload(port.device_owner)}
    return vms if vms & others else found


def _by_key(store: Store, keyspace: Keyspace, identifier: str) -> set[str]:
    names = (keyspace.parse(key).name for key in store.list_keys(keyspace.endpoints.prefix))
    parsed = filter(None, map(keys.parse_endpoint_name, names))
    return {port_id for _, device_id, port_id in parsed if identifier in (device_id, port_id)}


def _by_value(store: Store, keyspace: Keyspace, address: str | None, mac: str | None) -> set[str]:
    def has_it(endpoint: StoredEndpoint) -> bool:
        nats = endpoint.floating_ips
        own = (*(net.partition("/")[0] for net in endpoint.nets), *nats, *nats.values())
        return address in own if address else endpoint.spec.get("mac") == mac

    needle = f'"{address or mac}'.encode()
    found = scan_endpoints(store, keyspace.endpoints.prefix, 0, lambda _, value: needle in value)
    return {each.port_id for each in found if has_it(each)}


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
    wide_pairs: Sequence[tuple[str, Network]] = ()  # likewise; each with its port's ID

    @property
    def pairs_in_words(self) -> str:
        named = some_of([f"{prefix} of port {port_id}" for port_id, prefix in self.wide_pairs])
        return (
            f"{self.address} is within the address pair {named}. Such a pair has no effect: a VM "
            "can neither send from the address nor receive for it"
        )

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

    @property
    def sending_port(self) -> str:
        return self.port_ids[0] if self.is_named_port else ""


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
        + (f". {match.pairs_in_words}" if match.wide_pairs else "")
    )


_ONLY_SINGLE_ADDRESSES = re.compile(rb'"ipNetworks": ?\[(?:"(?:[\d.]+/32|[\da-f:]+/128)",? ?)*\]')


def find_endpoints(
    store: Store, revision: int, port_ids: Collection[str], addresses: Collection[str]
) -> Documents:
    """The endpoints of these ports, and all that may have one of the addresses, in any region.

    Neutron can't say which those are, as etcd may differ from it. So every endpoint is fetched, but
    only the few whose text holds an address or a wider net are decoded.
    """
    tails = tuple(f"-{port_id.replace('-', '--')}" for port_id in port_ids)
    as_nets = [f'"{address}/'.encode() for address in addresses]
    as_floating = [f'"{address}"'.encode() for address in addresses]

    def is_of_interest(key: str, value: bytes) -> bool:
        if key.endswith(tails) or not (nets := _ONLY_SINGLE_ADDRESSES.search(value)):
            return True
        return any(map(nets[0].__contains__, as_nets)) or (
            b'"ipNATs"' in value and any(map(value.__contains__, as_floating))
        )

    return dict(scan_endpoints(store, keys.ALL_ENDPOINTS, revision, is_of_interest))
