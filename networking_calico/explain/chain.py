"""Read what bears on a port. What etcd should hold is the reconciler's own plan."""

from collections.abc import Collection
from typing import NamedTuple

from networking_calico.db import tables
from networking_calico.etcd.errors import DeniedError
from networking_calico.explain import links
from networking_calico.explain.links import Facts, Link
from networking_calico.model import felix, keys
from networking_calico.model.records import Port
from networking_calico.pending.queue import Queue
from networking_calico.resets import deaf_hosts
from networking_calico.resets.marker import Marker
from networking_calico.resync.reconciler import Reconciler
from networking_calico.resync.scope import Scope, Target, TargetKind, scope_of
from networking_calico.sources import claims, records, relations, statuses
from networking_calico.sources.database import Database


class Chain(NamedTuple):
    port_id: str
    links: tuple[Link, ...]

    @property
    def first_broken(self) -> Link | None:
        return next((link for link in self.links if link.cure), None)


class Explainer:
    def __init__(self, reconciler: Reconciler, database: Database) -> None:
        self._reconciler = reconciler
        self._database = database
        self._store, self._keyspace = reconciler.store, reconciler.keyspace

    def explain(self, port_ids: Collection[str]) -> list[Chain]:
        if not port_ids:
            return []
        stored_keys = list(self._reconciler.reader.find_keys_of(set(port_ids)))
        has_tables = self._database.has_tables(tables.OF_FORMAT_2)
        deaf, own_policies = self._deaf_hosts() if has_tables else set(), self._own_policies()
        chains = []
        for port_id in port_ids:
            own = Scope(key for key in stored_keys if self._keyspace.parse(key.id).owner == port_id)
            facts = self._facts(port_id, own, deaf, own_policies, has_tables)
            chains.append(Chain(port_id, tuple(links.chain_of(facts))))
        return chains

    def _facts(
        self,
        port_id: str,
        stored_keys: Scope,
        deaf: set[str],
        own_policies: int | None,
        has_tables: bool,
    ) -> Facts:
        with self._database.snapshot() as snapshot:
            port = records.read_ports(snapshot, {port_id}).get(port_id)
            bound = statuses.read_bound_ports(snapshot, {port_id}).get(port_id)
            rivals = claims.rivals_of_ports(snapshot, {port_id}).get(port_id, ())
            subnet_ids = relations.follow(snapshot, relations.SUBNETS_OF_PORT, {port_id})
            subnets = records.read_subnets(snapshot, subnet_ids)
            groups = records.read_groups(
                snapshot, {each for each, _ in port.groups} if port else ()
            )
            rules = [rule for group in groups.values() for rule in group.rules]
            remotes = {rule.remote_group_id for rule in rules if rule.remote_group_id}
            names = records.read_group_names(snapshot, remotes.union(groups))

        scope = stored_keys | scope_of(TargetKind.PORT, [port_id, *rivals])
        scope |= scope_of(TargetKind.SUBNET, subnets) | scope_of(TargetKind.GROUP, groups)
        if self._reconciler.reader.uses_network_sets:
            named = filter(None, (rule.remote_address_group_id for rule in rules))
            scope |= scope_of(TargetKind.ADDRESS_GROUP, named)
        plan = self._reconciler.preview(scope)
        if plan.error:
            raise plan.error

        audit, host = self._reconciler.audit, port.host if port else ""
        waited_for = scope | {Target(TargetKind.STATUS, port_id)}
        return Facts(
            port_id=port_id,
            port=port,
            bound=bound,
            plan=plan,
            has_correct_endpoint=any(
                (each.kind, each.owner) == (keys.Kind.ENDPOINT, port_id)
                for each in map(self._keyspace.parse, plan.correct)
            ),
            subnets=subnets,
            groups=groups,
            group_names=names,
            other_warnings=[str(each) for each in audit.warnings({port_id})],
            has_heartbeat=host in deaf_hosts.read_heartbeats(self._store, self._keyspace, [host]),
            may_be_deaf=host in deaf,
            reports=self._reports(port) if port else {},
            pending=Queue(self._database).rows_of(waited_for) if has_tables else [],
            own_policies=own_policies,
        )

    def _reports(self, port: Port) -> felix.Reports:
        own = (felix.ReportKey(host, port.device_id, port.id) for host in port.hosts if host)
        by_key = {felix.status_key(self._keyspace, key): key for key in own}
        found = self._store.get(by_key)
        return {by_key[key]: felix.parse_status(stored.value) for key, stored in found.items()}

    def _deaf_hosts(self) -> set[str]:
        both_sides = (self._database, self._store, self._keyspace)
        state = Marker(*both_sides).peek()
        return deaf_hosts.find(*both_sides, state) if state.rewound_at else set()

    def _own_policies(self) -> int | None:
        ours = self._keyspace.policies.prefix
        prefixes = (keys.GLOBAL_POLICIES, ours[: ours.rindex("/") + 1])
        try:
            listed = (key for prefix in prefixes for key in self._store.list_keys(prefix))
            return sum(not key.startswith(ours) for key in listed)
        except DeniedError:
            return None
