"""Turn what an operator selected into work, searching etcd for what Neutron has forgotten."""

import dataclasses
import re
from collections.abc import Collection, Iterator

from networking_calico.errors import InputError
from networking_calico.etcd.store import Store
from networking_calico.model import addresses, resources
from networking_calico.model.endpoints import NETWORK_ANNOTATION
from networking_calico.model.keys import Area, Keyspace
from networking_calico.model.resources import Json
from networking_calico.resync import timing
from networking_calico.resync.outcome import Outcome
from networking_calico.resync.pages import Work
from networking_calico.resync.plan import Notice
from networking_calico.resync.reader import Reader
from networking_calico.resync.scope import Phase, Selection
from networking_calico.sources import records, relations
from networking_calico.sources.database import Database, Snapshot

_UUID = re.compile(r"([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})")
_OBJECT_TYPES = {
    "networks": "network",
    "subnets": "subnet",
    "ports": "port",
    "security_groups": "security_group",
}


class Locator:
    """What it finds only says where to look, so these reads need no common point in time."""

    def __init__(
        self, database: Database, store: Store, reader: Reader, keyspace: Keyspace
    ) -> None:
        self._database = database
        self._store = store
        self._reader = reader
        self._keyspace = keyspace

    def with_ids(self, selection: Selection) -> Selection:
        """Replace each name by its object's ID, and spell each ID as Neutron does."""
        with self._database.snapshot() as snapshot:
            return _with_ids(snapshot, selection)

    def locate(self, chosen: Selection) -> tuple[Work, Outcome]:
        """``chosen`` holds IDs. The outcome warns of those that neither side knows."""
        with self._database.snapshot() as snapshot:
            known = {
                each
                for field, object_type in _OBJECT_TYPES.items()
                for each in relations.existing(snapshot, object_type, set(getattr(chosen, field)))
            }
            ids = _in_neutron(snapshot, chosen)
            groups = ids[Phase.POLICY] if self._reader.uses_network_sets else ()
            named = relations.follow(snapshot, relations.ADDRESS_GROUPS_OF_GROUP, groups)
            ids[Phase.NETWORK_SETS] = named
            subnets = records.read_subnets(snapshot, set(chosen.subnets)).values()

        timed = timing.Stopwatch()
        with timed(Phase.SUBNETS, timing.ETCD_READ):
            stored_subnets = self._stored_subnets(chosen)
        ids[Phase.SUBNETS] |= stored_subnets.keys()
        ranges = [(each.network_id, each.cidr) for each in subnets] + [
            (value.get("network_id"), value.get("cidr"))
            for subnet_id, value in stored_subnets.items()
            if subnet_id in chosen.subnets
        ]
        with timed(Phase.ENDPOINTS, timing.ETCD_READ):
            for port_id, network_id in self._stored_ports(set(chosen.networks), ranges):
                ids[Phase.ENDPOINTS].add(port_id)
                known.add(network_id)
            keys = [target.id for target in self._reader.find_keys_of(ids[Phase.ENDPOINTS])]

        policies = {self._keyspace.policy(each).key: each for each in chosen.security_groups}
        known |= {policies[key] for key in self._store.get(policies, without_value=policies)}
        known |= set(chosen.ports).intersection(self._keyspace.parse(key).owner for key in keys)
        known |= {*stored_subnets, *(str(v.get("network_id")) for v in stored_subnets.values())}
        return Work(ids, keys), Outcome(warnings=tuple(_unknown(chosen, known)), spans=timed.spans)

    def _stored_subnets(self, chosen: Selection) -> dict[str, Json]:
        if not (chosen.networks or chosen.subnets):
            return {}
        networks, subnets = set(chosen.networks), set(chosen.subnets)
        return {
            owner: value
            for owner, value in self._values(self._keyspace.subnets)
            if owner in subnets or str(value.get("network_id")) in networks
        }

    def _stored_ports(
        self, networks: Collection[str], ranges: list[tuple[object, object]]
    ) -> Iterator[tuple[str, str]]:
        """The ports, with their networks, whose endpoints are on these networks or ranges."""
        if not (networks or ranges):
            return
        prefixes: dict[str, list[addresses.Network]] = {}
        for network_id, cidr in ranges:
            if prefix := addresses.parse_prefix(str(cidr)):
                prefixes.setdefault(str(network_id), []).append(prefix)
        for port_id, value in self._values(self._keyspace.endpoints):
            network = str(
                resources.section(value, "metadata", "annotations").get(NETWORK_ANNOTATION)
            )
            if network in networks or (network in prefixes and _within(value, prefixes[network])):
                yield port_id, network

    def _values(self, area: Area) -> Iterator[tuple[str, Json]]:
        for page in self._store.scan(area.prefix, revision=0):
            for key, stored in page.items():
                if owner := self._keyspace.parse(key).owner:
                    yield owner, resources.decode(stored.value) or {}


def _with_ids(snapshot: Snapshot, selection: Selection) -> Selection:
    resolved = {}
    for field, object_type in _OBJECT_TYPES.items():
        values = getattr(selection, field)
        ids = {
            value: "-".join(match.groups())
            for value in values
            if (match := _UUID.fullmatch(value.lower()))
        }
        ids |= {
            each: each for each in relations.existing(snapshot, object_type, {*values} - {*ids})
        }
        named = relations.ids_by_name(snapshot, object_type, {*values} - {*ids})
        resolved[field] = tuple(
            dict.fromkeys(ids.get(value) or _only(object_type, value, named) for value in values)
        )
    return dataclasses.replace(selection, **resolved)  # type: ignore[arg-type]


def _only(object_type: str, name: str, named: dict[str, list[str]]) -> str:
    ids = named.get(name, [])
    if len(ids) == 1:
        return ids[0]
    noun = object_type.replace("_", " ")
    if not ids:
        raise InputError(f"{name!r} is neither an ID nor the name of a {noun}")
    some = ", ".join(ids[:5]) + (", ..." if len(ids) > 5 else "")
    raise InputError(f"{len(ids)} {noun}s are named {name!r}; give an ID instead: {some}")


def _in_neutron(snapshot: Snapshot, chosen: Selection) -> dict[Phase, set[str]]:
    follow, networks = relations.follow, set(chosen.networks)
    ports = follow(snapshot, relations.PORTS_OF_NETWORK, networks).union(
        follow(snapshot, relations.PORTS_OF_SUBNET, set(chosen.subnets)), chosen.ports
    )
    groups = follow(
        snapshot, relations.GROUPS_OF_PORT, ports if chosen.include_sgs_for_ports else ()
    )
    subnets = follow(snapshot, relations.SUBNETS_OF_NETWORK, networks)
    return {
        Phase.SUBNETS: subnets.union(chosen.subnets),
        Phase.POLICY: groups.union(chosen.security_groups),
        Phase.ENDPOINTS: ports,
    }


def _within(endpoint: Json, prefixes: list[addresses.Network]) -> bool:
    stored = resources.section(endpoint, "spec").get("ipNetworks")
    own = (addresses.parse_prefix(str(text)) for text in stored) if isinstance(stored, list) else ()
    return any(each and each.network_address in prefix for each in own for prefix in prefixes)


def _unknown(chosen: Selection, known: set[str]) -> Iterator[Notice]:
    for field, object_type in _OBJECT_TYPES.items():
        for object_id in getattr(chosen, field):
            if object_id not in known:
                yield Notice(object_type, object_id, "neither Neutron nor etcd knows this ID")
