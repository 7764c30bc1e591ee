"""Find the ports that an operator means."""

import ipaddress
import re

from networking_calico.db.database import Database, Snapshot
from networking_calico.etcd.store import Store
from networking_calico.model import addresses, bindings, keys, resources
from networking_calico.model.keys import Keyspace
from networking_calico.model.text import as_uuid
from networking_calico.sources import objects, relations, rivals, schema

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
    needle = f'"{address or mac}'.encode()
    found = set()
    for page in store.scan(keyspace.endpoints.prefix, revision=0):
        for key, stored in page.items():
            if needle in stored.value:
                spec = resources.section(resources.decode(stored.value), "spec")
                own = str([spec.get(field) for field in ("ipNetworks", "ipNATs", "mac")])
                if re.search(f"'{re.escape(address or mac or '')}['/]", own):
                    found.add(keyspace.parse(key).owner)
    return found
