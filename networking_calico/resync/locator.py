"""Turn an operator's selection into work. etcd is searched too, for objects that were deleted."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from networking_calico.db.database import Snapshot
from networking_calico.mirror.groups import ADDRESS_GROUPS, SECURITY_GROUPS
from networking_calico.mirror.object_type import Backends, ObjectType
from networking_calico.mirror.ports import PORTS, scan_endpoints
from networking_calico.mirror.subnets import SUBNETS
from networking_calico.model import addresses, labels, resources
from networking_calico.model.endpoints import NETWORK_ANNOTATION, StoredEndpoint
from networking_calico.model.keys import parse_endpoint_name
from networking_calico.model.plan import Code, Notice
from networking_calico.model.records import Subnet
from networking_calico.model.resources import Json
from networking_calico.reconciler.outcome import ETCD_READ, Stopwatch
from networking_calico.reconciler.scope import Work, find_keys_of_ports
from networking_calico.resync.selection import SELECTABLE, Selection
from networking_calico.sources import objects, relations, rivals, schema, statuses
from networking_calico.util import threads
from networking_calico.util.errors import InputError
from networking_calico.util.text import as_uuid

# The fields of a Selection that also take names, with the tables that have those.
_TABLES = {
    "networks": schema.networks,
    "subnets": schema.subnets,
    "ports": schema.ports,
    "security_groups": schema.groups,
}
# For a field of a Selection: the objects that belong to its IDs.
_MEMBERS = (
    ("networks", SUBNETS, relations.SUBNETS_OF_NETWORK),
    ("networks", PORTS, relations.PORTS_OF_NETWORK),
    ("subnets", PORTS, relations.PORTS_OF_SUBNET),
    ("servers", PORTS, relations.PORTS_OF_SERVER),
    ("projects", SUBNETS, relations.SUBNETS_OF_PROJECT),
    ("projects", SECURITY_GROUPS, relations.GROUPS_OF_PROJECT),
    ("projects", PORTS, relations.PORTS_OF_PROJECT),
)
_UNKNOWN = "neither Neutron nor etcd knows"


class _InNeutron(NamedTuple):
    """What Neutron has of a selection."""

    ids: dict[ObjectType, set[str]]  # the selected objects, apart from ``on_hosts``
    on_hosts: set[str]  # the ports on the selected hosts
    subnets: Collection[Subnet]  # those that are named
    known: set[str]  # IDs and host names, of any type
    servers: Collection[str]  # server IDs that were passed to --port by mistake


class _InEtcd(NamedTuple):
    """What etcd has of a selection."""

    subnets: set[str]
    ports: set[str]
    keys: set[str]  # those of the hosts
    known: set[str]  # IDs and host names, of any type


class Locator:
    """Finds a selection's objects. It needs no single snapshot: the reconciler rereads them all."""

    def __init__(self, backends: Backends, timed: Stopwatch) -> None:
        self._backends = backends
        self._database, self._store = backends.database, backends.store
        self._keyspace = backends.keyspace
        self._timed = timed

    def with_ids(self, selection: Selection) -> Selection:
        """Replace each name by its object's ID, and spell each ID as Neutron does."""
        ids = {field: self._ids_of(field, getattr(selection, field)) for field in _TABLES}
        ids["servers"] = self._as_stored(selection.servers, "servers", _plain)
        # Keystone makes its IDs without hyphens.
        ids["projects"] = self._as_stored(selection.projects, "projects", _without_hyphens)
        distinct = {field: tuple(dict.fromkeys(own)) for field, own in ids.items()}
        return dataclasses.replace(selection, **distinct)  # type: ignore[arg-type]

    def locate(self, chosen: Selection) -> tuple[Work, list[Notice]]:
        """``chosen`` must come from ``with_ids``. The notices name IDs that neither side knows."""
        # Read Neutron in the background, and meanwhile list the keys of the named ports.
        neutron_read = threads.start(self._in_neutron, chosen)
        named = set(chosen.ports)
        keys = self._keys_of(named)
        found = neutron_read.result()
        stored = self._in_etcd(chosen, found.subnets)
        ports = found.ids[PORTS] | stored.ports
        keys |= self._keys_of(ports - named)

        ids = found.ids | {
            SUBNETS: found.ids[SUBNETS] | stored.subnets,
            PORTS: ports | found.on_hosts,
        }
        known = found.known | stored.known
        known |= named.intersection(self._keyspace.parse(key).owner for key in keys)
        return Work(ids, keys | stored.keys), list(_unknown(chosen, known, found.servers))

    def _ids_of(self, field: str, values: Sequence[str]) -> list[str]:
        ids = {value: uuid for value in values if (uuid := as_uuid(value))}
        named: dict[str, list[str]] = {}
        if others := set(values) - ids.keys():
            with self._database.snapshot() as snapshot:
                ids |= {each: each for each in relations.existing(snapshot, _TABLES[field], others)}
                named = relations.ids_by_name(snapshot, _TABLES[field], others - ids.keys())
        return [ids.get(value) or _id_of_name(SELECTABLE[field], value, named) for value in values]

    def _as_stored(
        self, values: Sequence[str], field: str, usual: Callable[[str], str]
    ) -> list[str]:
        """These IDs are any text to Neutron, so try each spelling of a UUID."""
        found = []
        for value in values:
            spellings = {value, _plain(value), _without_hyphens(value)}
            with self._database.snapshot() as snapshot:
                queries = (relation for own, _, relation in _MEMBERS if own == field)
                stored = {row[0] for query in queries for row in snapshot.rows(query, spellings)}
            found += sorted(stored) or [usual(value)]
        return found

    def _keys_of(self, port_ids: Collection[str]) -> set[str]:
        with self._timed(PORTS, ETCD_READ):
            return find_keys_of_ports(self._backends, port_ids)

    def _in_neutron(self, chosen: Selection) -> _InNeutron:
        with self._database.snapshot() as snapshot:
            ids, known = _with_members(snapshot, chosen)
            placed = list(relations.ports_on_hosts(snapshot, set(chosen.hosts)))
            known.update(host for _, host in placed)
            known.update(statuses.read_heartbeats(snapshot) if chosen.hosts else ())
            on_hosts = {port for port, _ in placed}
            # Add the ports that share an address: it must leave the loser's endpoint too.
            sharing = rivals.rivals_of_ports(snapshot, ids[PORTS] | on_hosts).values()
            ids[PORTS] |= set().union(*sharing) - on_hosts
            ports = ids[PORTS] | on_hosts if chosen.include_sgs_for_ports else ()
            ids[SECURITY_GROUPS] |= relations.follow(snapshot, relations.GROUPS_OF_PORT, ports)
            groups = (
                ids[SECURITY_GROUPS] if ADDRESS_GROUPS.is_in_use(self._backends.settings) else ()
            )
            sets = relations.follow(snapshot, relations.ADDRESS_GROUPS_OF_GROUP, groups)
            subnets = objects.read_subnets(snapshot, set(chosen.subnets)).values()
            servers = dict(snapshot.rows(relations.PORTS_OF_SERVER, set(chosen.ports) - known))
        return _InNeutron(ids | {ADDRESS_GROUPS: sets}, on_hosts, subnets, known, servers)

    def _in_etcd(self, chosen: Selection, subnets: Iterable[Subnet]) -> _InEtcd:
        with self._timed(SUBNETS, ETCD_READ):
            stored_subnets = self._stored_subnets(chosen)
        known = {
            *stored_subnets,
            *(str(each.get("network_id")) for each in stored_subnets.values()),
        }
        policies = {self._keyspace.policy(each).key: each for each in chosen.security_groups}
        known |= {policies[key] for key in self._store.get(policies, without_value=policies)}

        ranges = [(each.network_id, each.cidr) for each in subnets] + [
            (value.get("network_id"), value.get("cidr"))
            for subnet_id, value in stored_subnets.items()
            if subnet_id in chosen.subnets
        ]
        ports, keys = set(), set()
        with self._timed(PORTS, ETCD_READ):
            of_servers = self._stored_ports_of_servers(set(chosen.servers))
            for port_id, *owners in itertools.chain(self._stored_ports(chosen, ranges), of_servers):
                ports.add(port_id)
                known.update(owners)
            # A host's keys are found by their prefix, so its ports need no listing of the cloud's.
            for host in chosen.hosts:
                for prefix in self._keyspace.prefixes_of_host(host):
                    if own := set(self._store.list_keys(prefix)):
                        keys |= own
                        known.add(host)
        return _InEtcd(set(stored_subnets), ports, keys, known)

    def _stored_ports_of_servers(self, servers: Collection[str]) -> Iterator[tuple[str, str]]:
        if not servers:
            return
        by_hex = {each.replace("-", ""): each for each in servers}
        for key in self._store.list_keys(self._keyspace.endpoints.prefix):
            parts = parse_endpoint_name(self._keyspace.parse(key).name)
            if parts and (server := by_hex.get(parts[1].replace("-", ""))):
                yield parts[2], server

    def _stored_subnets(self, chosen: Selection) -> dict[str, Json]:
        if not (chosen.networks or chosen.subnets):
            return {}
        networks, subnets = set(chosen.networks), set(chosen.subnets)
        stored = (
            (self._keyspace.parse(key).owner, resources.decode(each.value) or {})
            for page in self._store.scan(self._keyspace.subnets.prefix, revision=0)
            for key, each in page.items()
        )
        return {
            owner: value
            for owner, value in stored
            if owner and (owner in subnets or str(value.get("network_id")) in networks)
        }

    def _stored_ports(
        self, chosen: Selection, ranges: list[tuple[object, object]]
    ) -> Iterator[tuple[str, str, str]]:
        """The port, network and project of each endpoint that is chosen, or in the ranges."""
        networks, projects = set(chosen.networks), set(chosen.projects)
        if not (networks or projects or ranges):
            return
        prefixes: dict[str, list[addresses.Network]] = {}
        for network_id, cidr in ranges:
            if prefix := addresses.parse_prefix(str(cidr)):
                prefixes.setdefault(str(network_id), []).append(prefix)
        for each in scan_endpoints(self._store, self._keyspace.endpoints.prefix):
            network = str(each.annotations.get(NETWORK_ANNOTATION))
            project = str(each.labels.get(labels.PROJECT_ID))
            project = project if project in projects else project.replace("-", "")
            is_in_range = network in prefixes and _within(each, prefixes[network])
            if (network in networks or project in projects or is_in_range) and each.port_id:
                yield each.port_id, network, project


def _plain(text: str) -> str:
    return as_uuid(text) or text


def _without_hyphens(text: str) -> str:
    return (as_uuid(text) or "").replace("-", "") or text


def _id_of_name(object_type: str, name: str, named: dict[str, list[str]]) -> str:
    ids = named.get(name, [])
    if len(ids) == 1:
        return ids[0]
    noun = object_type.replace("_", " ")
    if not ids:
        raise InputError(f"{name!r} is neither an ID nor the name of a {noun}")
    some = ", ".join(ids[:5]) + (", ..." if len(ids) > 5 else "")
    raise InputError(f"{len(ids)} {noun}s are named {name!r}; give an ID instead: {some}")


def _with_members(
    snapshot: Snapshot, chosen: Selection
) -> tuple[dict[ObjectType, set[str]], set[str]]:
    """Return the selection's objects, except by host, and those of its IDs that Neutron knows."""
    ids = {
        SUBNETS: set(chosen.subnets),
        SECURITY_GROUPS: set(chosen.security_groups),
        PORTS: set(chosen.ports),
    }
    known: set[str] = set()
    for field, table in _TABLES.items():
        known |= relations.existing(snapshot, table, set(getattr(chosen, field)))
    for field, object_type, relation in _MEMBERS:
        for owner, member in snapshot.rows(relation, set(getattr(chosen, field))):
            known.add(owner)
            ids[object_type].add(member)
    return ids, known


def _within(endpoint: StoredEndpoint, prefixes: list[addresses.Network]) -> bool:
    own = map(addresses.parse_prefix, endpoint.nets)
    return any(each and each.network_address in prefix for each in own for prefix in prefixes)


def _unknown(chosen: Selection, known: set[str], servers: Collection[str]) -> Iterator[Notice]:
    for object_type, object_id in chosen.named:
        if object_id in known:
            continue
        reason = f"{_UNKNOWN} this ID"
        if object_type == "host":
            reason = f"{_UNKNOWN} this host; letter case and the domain count"
        elif object_type == "port" and object_id in servers:
            reason = f"{_UNKNOWN} a port with this ID, but a server has it: use --server"
        yield Notice(object_type, object_id, reason, Code.UNKNOWN_OBJECT)
