"""Read both sides of a scope, so that Neutron's data is never older than etcd's."""

import dataclasses
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from networking_calico.etcd.store import Store
from networking_calico.model import bindings
from networking_calico.model.keys import Keyspace
from networking_calico.model.records import Port, SecurityGroup
from networking_calico.model.resources import Stored
from networking_calico.resync import timing
from networking_calico.resync.scope import (
    Phase,
    Scope,
    Target,
    TargetKind,
    ids_in,
    object_of,
    scope_of,
)
from networking_calico.sources import claims, records, relations
from networking_calico.sources.database import Database, Ids, Query, Snapshot

READERS: dict[Phase, Callable[[Snapshot, Ids], dict[str, Any]]] = {
    Phase.SUBNETS: records.read_subnets,
    Phase.NETWORK_SETS: records.read_address_groups,
    Phase.POLICY: records.read_groups,
    Phase.ENDPOINTS: records.read_ports,
}


def _following(relation: Query) -> Callable[[Snapshot, Collection[str]], dict[str, set[str]]]:
    return lambda snapshot, ids: relations.members(snapshot, relation, ids)


FAN_OUTS = {
    TargetKind.PORTS_OF_NETWORK: (TargetKind.PORT, _following(relations.PORTS_OF_NETWORK)),
    TargetKind.PORTS_OF_SUBNET: (TargetKind.PORT, _following(relations.PORTS_OF_SUBNET)),
    TargetKind.PORTS_OF_GROUP: (TargetKind.PORT, _following(relations.PORTS_OF_GROUP)),
    TargetKind.PORTS_OF_QOS_POLICY: (TargetKind.PORT, _following(relations.PORTS_OF_QOS_POLICY)),
    TargetKind.PORTS_OF_PROJECT: (TargetKind.PORT, _following(relations.PORTS_OF_PROJECT)),
    TargetKind.PORTS_OF_ADDRESS: (TargetKind.PORT, claims.ports_of_addresses),
    TargetKind.RIVALS_OF_PORT: (TargetKind.PORT, claims.rivals_of_ports),
    TargetKind.RIVALS_IN_NETWORK: (TargetKind.PORT, claims.rivals_in_networks),
    TargetKind.GROUPS_OF_ADDRESS_GROUP: (
        TargetKind.GROUP,
        _following(relations.GROUPS_OF_ADDRESS_GROUP),
    ),
}
# For more ports than this, listing the few LiveMigrations is cheaper than asking for each port's.
_MANY_PORTS = 32
# The tail of a key that is compared before the key is parsed: a UUID's last group.
_TAIL = 12


class Records(NamedTuple):
    """What one transaction saw of some objects. An object that doesn't exist is left out."""

    of: Mapping[Phase, Mapping[str, Any]]
    spans: tuple[timing.Span, ...]


@dataclasses.dataclass(frozen=True)
class BothSides:
    """The object of every stored key has been looked for in Neutron."""

    revision: int
    records: Mapping[Phase, Mapping[str, Any]]
    stored: Mapping[Phase, Mapping[str, Stored]]
    settings_keys: Collection[str]
    lacking: Scope  # what the scope's resources depend on, and etcd doesn't have
    spans: tuple[timing.Span, ...]


class Reader:
    """A read that fails raises; it is never an empty one."""

    def __init__(
        self, database: Database, store: Store, keyspace: Keyspace, *, uses_network_sets: bool
    ) -> None:
        self.uses_network_sets = uses_network_sets
        self._database = database
        self._store = store
        self._keyspace = keyspace

    def read(
        self, scope: Scope, *, checks_policies: bool = False, keyless: Container[str] = ()
    ) -> BothSides:
        """Note etcd's revision, then read Neutron, and etcd as of that revision.

        With ``checks_policies``, the policies of the scope's endpoints may be found lacking too.
        ``keyless`` are ports that an earlier read found to have no key; etcd isn't asked again.
        """
        keyspace = self._keyspace
        ids: dict[Phase, set[str]] = {phase: set() for phase in Phase}
        keys: dict[Phase, set[str]] = {phase: set() for phase in Phase}
        for target in scope:
            phase, object_id = object_of(target, keyspace)
            if object_id:
                ids[phase].add(object_id)
            if target.kind is TargetKind.KEY:
                keys[phase].add(target.id)

        revision = self._store.revision()
        found = self.read_neutron(ids)

        keys[Phase.SUBNETS] |= {keyspace.subnet(each).key for each in ids[Phase.SUBNETS]}
        keys[Phase.POLICY] |= {keyspace.policy(each).key for each in ids[Phase.POLICY]}
        sets = ids[Phase.NETWORK_SETS]
        keys[Phase.NETWORK_SETS] |= {keyspace.network_set(each).key for each in sets}
        ports = found.of[Phase.ENDPOINTS].values()
        needs = {
            Phase.POLICY: self._sets_of(found.of[Phase.POLICY].values()),
            Phase.ENDPOINTS: self._policies_of(ports if checks_policies else ()),
        }

        timed, stored, lacking = timing.Stopwatch(), {}, set()
        for phase, own in keys.items():
            # What is needed rides along in the same request, to save a hook a round trip.
            needed = {key: each for key, each in needs.get(phase, {}).items() if each not in scope}
            with timed(phase, timing.ETCD_READ):
                if phase is Phase.ENDPOINTS:
                    to_ask = [port for port in ports if port.id not in keyless]
                    own.update(self._present_keys_of(to_ask, revision))
                stored[phase] = self._store.get(own.union(needed), revision, without_value=needed)
            lacking |= {each for key, each in needed.items() if not stored[phase].pop(key, None)}
        spans = found.spans + timed.spans
        return BothSides(revision, found.of, stored, keys[Phase.SETTINGS], Scope(lacking), spans)

    def read_neutron(self, ids: Mapping[Phase, Ids]) -> Records:
        """One new transaction, closed before this returns."""
        timed, found = timing.Stopwatch(), {}
        with self._database.snapshot() as snapshot:
            for phase, read in READERS.items():
                with timed(phase, timing.NEUTRON_READ):
                    found[phase] = read(snapshot, ids[phase]) if ids.get(phase) else {}
        return Records(found, timed.spans)

    def expand(self, targets: Collection[Target]) -> dict[Target, Scope]:
        """The objects that each fan-out stands for. Any other target stands for itself."""
        scopes = {target: Scope([target]) for target in targets}
        if not any(target.kind in FAN_OUTS for target in targets):
            return scopes
        with self._database.snapshot() as snapshot:
            for fan_out, (kind, find) in FAN_OUTS.items():
                ids = ids_in(targets, fan_out)
                found = find(snapshot, ids) if ids else {}
                scopes |= {
                    Target(fan_out, each): scope_of(kind, found.get(each, ())) for each in ids
                }
        for target in targets:
            if self.uses_network_sets and target.kind is TargetKind.GROUPS_OF_ADDRESS_GROUP:
                scopes[target] |= {Target(TargetKind.ADDRESS_GROUP, target.id)}
        return scopes

    def policy_sizes(self, group_ids: Collection[str]) -> dict[str, records.PolicySize]:
        if not group_ids:
            return {}
        with self._database.snapshot() as snapshot:
            return records.estimate_policies(snapshot, group_ids)

    def find_keys_of(self, port_ids: Collection[str]) -> Iterator[Target]:
        """Every key that these ports have, on any host. This lists all of the cloud's endpoints."""
        if not port_ids:
            return
        tails = {port_id.replace("-", "--")[-_TAIL:] for port_id in port_ids}
        has_short_ids = any(len(tail) < _TAIL for tail in tails)
        for area in (self._keyspace.endpoints, self._keyspace.migrations):
            for key in self._store.list_keys(area.prefix):
                is_likely = has_short_ids or key[-_TAIL:] in tails
                if is_likely and self._keyspace.parse(key).owner in port_ids:
                    yield Target(TargetKind.KEY, key)

    def _policies_of(self, ports: Iterable[Port]) -> dict[str, Target]:
        groups = {
            each for port in filter(bindings.wants_endpoint, ports) for each, _ in port.groups
        }
        return {self._keyspace.policy(each).key: Target(TargetKind.GROUP, each) for each in groups}

    def _sets_of(self, groups: Iterable[SecurityGroup]) -> dict[str, Target]:
        rules = (rule for group in groups if self.uses_network_sets for rule in group.rules)
        named = filter(None, {rule.remote_address_group_id for rule in rules})
        kind = TargetKind.ADDRESS_GROUP
        return {self._keyspace.network_set(each).key: Target(kind, each) for each in named}

    def _present_keys_of(self, ports: Collection[Port], revision: int) -> set[str]:
        """The keys that the ports may have where they are now."""
        keys: set[str] = set()
        for port in ports:
            keys |= self._keyspace.port_keys(port.id, port.device_id, *port.hosts)
        if len(ports) <= _MANY_PORTS:
            return keys
        prefix = self._keyspace.migrations.prefix
        migrations = set(self._store.list_keys(prefix, revision))
        return {key for key in keys if key in migrations or not key.startswith(prefix)}
