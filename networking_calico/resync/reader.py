"""Read both sides of a scope, so that Neutron's data is never older than etcd's."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from networking_calico import background
from networking_calico.etcd.errors import DeniedError
from networking_calico.etcd.store import Store
from networking_calico.model import bindings
from networking_calico.model.keys import (
    POLICIES_OF_ALL_REGIONS,
    SETTINGS,
    Area,
    Keyspace,
    parse_regional_policy,
)
from networking_calico.model.resources import Stored
from networking_calico.resync.journal import Journal
from networking_calico.resync.result import Result
from networking_calico.resync.scope import PHASE_OF, Phase, Scope
from networking_calico.sources import records, relations
from networking_calico.sources.database import Database, Ids, Snapshot

Records = dict[Phase, dict[str, Any]]

_READERS: dict[Phase, Callable[[Snapshot, Ids], dict[str, Any]]] = {
    Phase.SUBNETS: records.read_subnets,
    Phase.POLICY: records.read_groups,
    Phase.ENDPOINTS: records.read_ports,
}


@dataclasses.dataclass
class Survey:
    """Both sides. The object of every stored key has been looked for in Neutron."""

    revision: int
    records: Records
    stored: dict[Phase, dict[str, Stored]]
    settings_keys: Collection[str]


class Reader:
    """All the reconciler's reads. A read that fails raises; it is never an empty one."""

    def __init__(
        self, database: Database, store: Store, keyspace: Keyspace, journal: Journal
    ) -> None:
        self._database = database
        self._store = store
        self.keyspace = keyspace
        self._journal = journal

    def expand(self, scope: Scope) -> Scope:
        """Replace the parts that stand for dependants by those dependants."""
        if scope == scope.direct():
            return scope
        follow = relations.follow
        with self._database.snapshot() as snapshot:
            policies = scope.ports_of_qos_policies
            networks = follow(snapshot, relations.NETWORKS_OF_QOS_POLICY, policies)
            ports = (
                follow(snapshot, relations.PORTS_OF_NETWORK, scope.ports_of_networks | networks)
                | follow(snapshot, relations.PORTS_OF_SUBNET, scope.ports_of_subnets)
                | follow(snapshot, relations.PORTS_OF_GROUP, scope.ports_of_groups)
                | follow(snapshot, relations.PORTS_OF_QOS_POLICY, policies)
            )
            address_groups = scope.groups_of_address_groups
            groups = follow(snapshot, relations.GROUPS_OF_ADDRESS_GROUP, address_groups)
        return scope.direct() | Scope(ports=ports, groups=groups)

    def survey(self, scope: Scope, result: Result) -> Survey:
        """Note etcd's revision, then read Neutron, and etcd as of that revision."""
        revision = self._store.revision()
        if scope.everything:
            return self._survey_everything(revision, result)
        return self._survey_some(self.expand(scope), revision, result)

    def read_neutron(self, ids: Mapping[Phase, Ids], result: Result) -> Records:
        """One new transaction, closed before this returns."""
        found: Records = {}
        with self._database.snapshot() as snapshot:
            for phase, read in _READERS.items():
                with result.phases[phase].timing("neutron_read_ms"):
                    found[phase] = read(snapshot, ids.get(phase, ()))
        return found

    def groups_without_policy(self, survey: Survey) -> frozenset[str]:
        """The groups of the survey's endpoints that have no policy, and are not in the survey."""
        ports = filter(bindings.wants_endpoint, survey.records[Phase.ENDPOINTS].values())
        groups = {group for port in ports for group, _ in port.groups}
        keys = {
            self.keyspace.policy(group).key: group
            for group in groups - survey.records[Phase.POLICY].keys()
        }
        present = self._store.get(keys, survey.revision, keys_only=True)
        return frozenset(group for key, group in keys.items() if key not in present)

    def policies_in_other_regions(self, group_ids: Collection[str]) -> Counter[str]:
        """For how many of these groups each other region has a policy, if etcd lets us look."""
        try:
            keys = list(self._store.list_keys(POLICIES_OF_ALL_REGIONS))
        except DeniedError:
            return Counter()
        others = (key for key in keys if not key.startswith(self.keyspace.policies.prefix))
        found = map(parse_regional_policy, others)
        return Counter(region for region, group_id in found if group_id in group_ids)

    def _survey_everything(self, revision: int, result: Result) -> Survey:
        etcd_read = background.start(self._scan_areas, revision, result)
        found = self.read_neutron(dict.fromkeys(_READERS), result)

        stored: dict[Phase, dict[str, Stored]] = {phase: {} for phase in _READERS}
        for area, keys in etcd_read.result().items():
            phase = PHASE_OF[area.kind]
            ours = self._of_this_cloud(keys, found[phase]) if area.shared else keys
            stored[phase] |= ours
        stored[Phase.SETTINGS] = self._store.get(SETTINGS, revision)
        return Survey(revision, found, stored, SETTINGS)

    def _scan_areas(self, revision: int, result: Result) -> dict[Area, dict[str, Stored]]:
        found: dict[Area, dict[str, Stored]] = {area: {} for area in self.keyspace.areas}
        for area, keys in found.items():
            with result.phases[PHASE_OF[area.kind]].timing("etcd_read_ms"):
                for page in self._store.scan(area.prefix, revision):
                    keys.update(page)
                    self._journal.progress("Reading etcd", sum(map(len, found.values())))
        return found

    def _of_this_cloud(self, keys: dict[str, Stored], ids: Collection[str]) -> dict[str, Stored]:
        return {key: old for key, old in keys.items() if self.keyspace.place_of(key).owner in ids}

    def _survey_some(self, scope: Scope, revision: int, result: Result) -> Survey:
        keys: dict[Phase, set[str]] = {phase: set() for phase in Phase}
        ids = {
            Phase.SUBNETS: set(scope.subnets),
            Phase.POLICY: set(scope.groups),
            Phase.ENDPOINTS: set(scope.ports),
        }
        for place in map(self.keyspace.place_of, scope.keys):
            keys[PHASE_OF[place.kind]].add(place.key)
            if place.owner:
                ids[PHASE_OF[place.kind]].add(place.owner)
        found = self.read_neutron(ids, result)

        keys[Phase.SUBNETS] |= {self.keyspace.subnet(each).key for each in ids[Phase.SUBNETS]}
        keys[Phase.POLICY] |= {self.keyspace.policy(each).key for each in ids[Phase.POLICY]}
        keys[Phase.ENDPOINTS] |= self._keys_of(found[Phase.ENDPOINTS].values())
        stored = {}
        for phase in Phase:
            with result.phases[phase].timing("etcd_read_ms"):
                stored[phase] = self._store.get(keys[phase], revision)
        return Survey(revision, found, stored, keys[Phase.SETTINGS])

    def _keys_of(self, ports: Iterable[Any]) -> set[str]:
        keys = set()
        for port in ports:
            keys |= self.keyspace.port_keys(port.id, port.device_id, port.host, port.migrating_to)
        return keys
