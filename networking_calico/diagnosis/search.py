"""Find the ports that an operator means."""

import ipaddress
import re

from networking_calico.db.database import Database
from networking_calico.etcd.store import Store
from networking_calico.model import addresses, keys, resources
from networking_calico.model.keys import Keyspace
from networking_calico.model.text import as_uuid
from networking_calico.sources import relations, schema

_MAC = re.compile(r"[0-9a-f]{2}([-:][0-9a-f]{2}){5}", re.IGNORECASE)


def find_ports(what: str, database: Database, store: Store, keyspace: Keyspace) -> list[str]:
    """The ports in Neutron that match. If there are none, those that only etcd still knows."""
    address, identifier = _as_address(what), as_uuid(what) or what
    mac = addresses.with_colons(what) if _MAC.fullmatch(what) else None
    with database.snapshot() as snapshot:
        found = relations.existing(snapshot, schema.ports, {identifier})
        found |= relations.follow(snapshot, relations.PORTS_OF_SERVER, {what, identifier})
        if address:
            for relation in relations.PORTS_OF_ADDRESS:
                found |= relations.follow(snapshot, relation, {address})
        found |= relations.follow(snapshot, relations.PORTS_OF_MAC, {mac} if mac else ())
        found = found or relations.ports_named(snapshot, what)
    if not found:
        is_in_value = address or mac
        found = (
            _by_value(store, keyspace, address, mac)
            if is_in_value
            else _by_key(store, keyspace, identifier)
        )
    return sorted(found - {""})


def _as_address(text: str) -> str | None:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return None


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
