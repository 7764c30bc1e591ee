"""Find and delete what a retired host or a renamed region has left in etcd."""

from collections.abc import Iterable

from networking_calico import mirror
from networking_calico.db.database import Database
from networking_calico.db.tables import drift, markers, resyncs
from networking_calico.etcd.store import Store, Write
from networking_calico.mirror.object_type import Backends
from networking_calico.model import felix
from networking_calico.model.keys import Keyspace
from networking_calico.model.resources import Json
from networking_calico.pairing.state import read_etcd_state
from networking_calico.sources import relations, statuses
from networking_calico.util.errors import Error
from networking_calico.util.text import printable, some_of

Keys = dict[str, int]  # with their revisions, in the order of deletion


def keys_of_host(backends: Backends, host: str) -> Keys:
    """Raises if the host is still in use."""
    keyspace = backends.keyspace
    # etcd is read first, so that Neutron's answer is no older than the keys.
    prefixes = (*keyspace.prefixes_of_host(host), felix.prefix_of_host(keyspace, host))
    keys = _keys_under(backends.store, prefixes)
    if felix.heartbeat_key(keyspace, host) in keys:
        raise Error(f"Felix is alive on {host!r}; stop it, and wait 90 s for its heartbeat to end")
    with backends.database.snapshot() as snapshot:
        ports = {port_id for port_id, _ in relations.ports_on_hosts(snapshot, {host})}
    if ports:
        raise Error(f"Neutron has ports on {host!r}; move or delete them first: {some_of(ports)}")
    return keys


def keys_of_region(backends: Backends, region: Keyspace) -> Keys:
    """Raises if the region is still in use."""
    store, ours = backends.store, backends.keyspace
    if region.namespace == ours.namespace:
        raise Error("that is this Neutron's own region, by [calico] openstack_region")
    areas = region.own_areas(mirror.KINDS)
    prefixes = (*(area.prefix for area in areas), region.felix_prefix, region.drivers_prefix)
    keys = _keys_under(store, prefixes)
    if (etcd := read_etcd_state(store.client, region)).election:
        raise Error(f"a Neutron, on {etcd.leader}, leads that region; stop it first")
    reports = (felix.parse_key(region, key) for key in keys if key.startswith(region.felix_prefix))
    if alive := {each.host for each in reports if each and not each.port_id}:
        raise Error(f"Felix is alive in that region, on {some_of(alive)}; change its region first")
    with backends.database.snapshot() as snapshot:
        has_ports = bool(statuses.count_vm_ports(snapshot))
    if has_ports and not store.count(ours.endpoints.prefix, 0):
        raise Error(
            "Neutron has ports, and its own region has no endpoints, so they may still be in that "
            "one; check [calico] openstack_region, and run calico-resync"
        )
    return keys


def delete(store: Store, keys: Keys) -> None:
    """Stops at a key that has been written since it was read, because its owner may be back."""
    for batch in store.batches(Write(key, None, revision) for key, revision in keys.items()):
        if changed := {each.key for each in batch} - store.commit_each(batch):
            raise Error(f"{min(changed)!r} has changed meanwhile, so some keys are left")


def delete_rows_of_region(database: Database, region: Keyspace) -> None:
    """Pending rows name no region. A worker drops any that hold the region's keys."""
    if database.installed.has_basics:
        own = [markers, resyncs, *([drift] if database.installed.is_current else [])]
        with database.autocommit() as connection:
            for table in own:
                connection.execute(table.delete().where(table.c.namespace == region.namespace))


def as_text(keys: Keys, are_deleted: bool) -> str:
    if not keys:
        return "etcd holds nothing of it. Letter case and a host's domain count.\n"
    verb = "deleted" if are_deleted else "would delete"
    lines = [f"{verb} {printable(key)}" for key in keys]
    ending = "are gone" if are_deleted else "would go, and nothing was written: add --delete"
    return "\n".join([*lines, "", f"These {len(keys)} keys {ending}.\n"])


def as_json(keys: Keys, are_deleted: bool) -> Json:
    return {"deleted": are_deleted, "keys": list(keys)}


def _keys_under(store: Store, prefixes: Iterable[str]) -> Keys:
    revision = store.revision()
    pages = (page for prefix in prefixes for page in store.scan(prefix, revision))
    return {key: stored.revision for page in pages for key, stored in page.items()}
