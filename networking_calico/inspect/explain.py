"""``calico-neutron explain``: gather the facts about a port, and show each link of its chain.

What etcd should hold comes from the reconciler's preview.
"""

import datetime
import functools
import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from networking_calico import mirror
from networking_calico.etcd.errors import DeniedError
from networking_calico.health import calico
from networking_calico.inspect import links
from networking_calico.inspect.describe import Coverage, coverage_of, read_rules
from networking_calico.inspect.links import Link, PortFacts
from networking_calico.mirror.object_type import Backends
from networking_calico.model import felix, keys, resources
from networking_calico.model.felix import ReportKey
from networking_calico.model.plan import KEY, Scope, Target, scope_of
from networking_calico.model.resources import Json
from networking_calico.pairing.monitor import (
    find_deaf_hosts,
    hosts_with_dhcp_agent,
    read_heartbeats,
)
from networking_calico.pairing.state import MarkerRow
from networking_calico.pending.table import STATUS, PendingTable
from networking_calico.policy.datastore import Datastore
from networking_calico.reconciler.reconciler import preview
from networking_calico.reconciler.scope import find_keys_of_ports
from networking_calico.resync.warnings import no_effects
from networking_calico.sources import objects, relations, rivals, statuses
from networking_calico.sources.policies import read_policies, read_sets
from networking_calico.sources.statuses import Binding, read_reports
from networking_calico.util.text import named_alike, printable

MOST_PORTS = 100

_NOT_CHECKED = (
    "routing. If the VM is unreachable, look at its host's BGP sessions (birdc show protocols), "
    "and run 'calico-neutron trace'."
)


class Chain(NamedTuple):
    port_id: str
    links: tuple[Link, ...]
    facts: PortFacts

    @property
    def title(self) -> str:
        return f"{self.port_id} ({self.facts.name})" if self.facts.name else self.port_id

    @property
    def first_broken(self) -> Link | None:
        return next((link for link in self.links if link.cure), None)

    @property
    def caveats(self) -> list[str]:
        return [caveat for link in self.links for caveat in link.caveats]


class Explainer:
    """``pair_warning`` says what is amiss between the database and etcd, if anything is."""

    def __init__(self, backends: Backends, pair_warning: str) -> None:
        self._pair_warning = pair_warning
        self._backends = backends
        self._database, self._store = backends.database, backends.store
        self._keyspace = backends.keyspace

    def explain(self, port_ids: Collection[str], datastore: Datastore | None = None) -> list[Chain]:
        """A ``datastore`` that has the ports' endpoints saves listing all of the cloud's."""
        if not port_ids:
            return []
        if datastore:
            own_keys = filter(self._keyspace.owns, datastore.endpoint_keys)
            stored_keys = {*own_keys, *self._store.list_keys(self._keyspace.migrations.prefix)}
        else:
            stored_keys = find_keys_of_ports(self._backends, set(port_ids))
            datastore = self._datastore(stored_keys)
        deaf = self._deaf_hosts()
        chains = []
        for port_id in port_ids:
            own = (key for key in stored_keys if self._keyspace.parse(key).owner == port_id)
            facts = self._facts(port_id, scope_of(KEY, own), deaf, datastore)
            first = [links.unpaired(self._pair_warning)] if self._pair_warning else []
            chains.append(Chain(port_id, (*first, *links.chain_of(facts)), facts))
        return chains

    def _facts(
        self,
        port_id: str,
        stored_keys: Scope,
        deaf: set[str],
        datastore: Datastore | None,
    ) -> PortFacts:
        with self._database.snapshot() as snapshot:
            port = mirror.PORTS.read_each(snapshot, {port_id}).records.get(port_id)
            bound = statuses.read_bound_ports(snapshot, {port_id}).get(port_id)
            sharing = rivals.rivals_of_ports(snapshot, {port_id}).get(port_id, ())
            running = statuses.read_bound_ports(snapshot, set(sharing) - {port_id}).values()
            active = {each.id for each in running if each.status == felix.ACTIVE}
            running_rivals = list(mirror.PORTS.read_each(snapshot, active).records.values())
            subnet_ids = relations.follow(snapshot, relations.SUBNETS_OF_PORT, {port_id})
            subnets = objects.read_subnets(snapshot, subnet_ids)
            rules = read_rules(self._backends, snapshot, dict(port.groups) if port else ())
            name = relations.names_of_ports(snapshot, {port_id}).get(port_id, "")
            binding = statuses.read_binding(snapshot, port) if port else Binding()

        scope = stored_keys.union(
            map(mirror.PORTS.target, [port_id, *sharing]),
            map(mirror.SUBNETS.target, subnets),
            map(mirror.SECURITY_GROUPS.target, rules.groups),
            mirror.SECURITY_GROUPS.needs(self._backends, rules.groups),
        )
        plan = preview(self._backends, scope)
        if plan.error:
            raise plan.error

        host = port.host if port else ""
        waited_for = scope | {Target(STATUS, port_id)}
        alive = read_heartbeats(self._store, self._keyspace, port.hosts if port else ())
        report_keys = (
            [ReportKey(each, port.device_id, port.id) for each in port.hosts] if port else []
        )
        return PortFacts(
            port_id=port_id,
            name=name,
            port=port,
            binding=binding,
            bound=bound,
            plan=plan,
            has_correct_endpoint=any(
                (each.kind, each.owner) == (keys.Kind.ENDPOINT, port_id)
                for each in map(self._keyspace.parse, plan.correct)
            ),
            subnets=subnets,
            rules=rules,
            other_warnings=[str(each) for each in no_effects(self._backends, {port_id})],
            running_rivals=running_rivals,
            live_hosts=alive.keys(),
            hosts_dead_to_neutron=set(filter(self._is_dead_to_neutron, port.hosts if port else ())),
            agent_down_time=self._backends.settings.agent_down_time,
            dhcp_hosts=self._dhcp_hosts(host) if host else (),
            near_hosts=self._hosts_named_like(host) if host and host not in alive else [],
            bad_settings=calico.read_faults(self._store, [host]) if host else [],
            may_be_deaf=host in deaf,
            reports=read_reports(self._store, self._keyspace, report_keys),
            pending=PendingTable(self._database).rows_of(waited_for)
            if self._database.installed.has_basics
            else [],
            own_policies=sum(not each.group_id for each in datastore.policies)
            if datastore
            else None,
            coverage=_coverage(port_id, host, datastore) if datastore else None,
        )

    def _deaf_hosts(self) -> set[str]:
        state = MarkerRow(self._database, self._keyspace).read()
        return find_deaf_hosts(self._database, self._store, self._keyspace, state)

    def _datastore(self, stored_keys: Collection[str]) -> Datastore | None:
        """The ports' endpoints and the policies. None if etcd's user may not read those."""
        found = self._store.get([key for key in stored_keys if key.startswith(keys.ALL_ENDPOINTS)])
        endpoints = {key: resources.decode(each.value) for key, each in found.items()}
        try:
            policies = read_policies(self._store, 0, self._keyspace.namespace, endpoints)
            policies |= read_sets(self._store, 0)
        except DeniedError:
            return None
        return Datastore(endpoints | policies)

    def _dhcp_hosts(self, host: str) -> set[str]:
        alive = hosts_with_dhcp_agent(self._store, self._keyspace, [host])
        return alive or self._all_dhcp_hosts

    @functools.cached_property
    def _all_dhcp_hosts(self) -> set[str]:
        return hosts_with_dhcp_agent(self._store, self._keyspace, self._heard_by_neutron)

    @functools.cached_property
    def _heard_by_neutron(self) -> dict[str, datetime.datetime]:
        with self._database.snapshot() as snapshot:
            return statuses.read_heartbeats(snapshot)

    def _is_dead_to_neutron(self, host: str) -> bool:
        seconds = self._backends.settings.agent_down_time
        return felix.is_dead_to_neutron(self._heard_by_neutron.get(host), seconds, time.time())

    def _hosts_named_like(self, host: str) -> list[str]:
        """Other hosts with a Felix, whose names differ only in letter case or in the domain."""
        near = named_alike([host], self._heard_by_neutron)[host]
        return sorted(read_heartbeats(self._store, self._keyspace, near))


def _coverage(port_id: str, host: str, datastore: Datastore) -> Coverage | None:
    """Of several endpoints, that on the port's own host counts."""
    own = [each for each in datastore.endpoints if each.port_id == port_id]
    return coverage_of(max(own, key=lambda each: each.host == host), datastore) if own else None


def as_text(what: str, chains: Sequence[Chain]) -> str:
    if not chains:
        return f"Nothing matches {what!r}, in Neutron or in etcd.\n"
    return "\n\n".join("\n".join(map(printable, _lines(chain))) for chain in chains) + "\n"


def as_json(what: str, chains: Sequence[Chain]) -> Json:
    return {"what": what, "ports": list(map(_chain_as_json, chains))}


def _lines(chain: Chain) -> Iterator[str]:
    yield f"Port {chain.title}"
    for link in chain.links:
        yield f"  {'BROKEN' if link.cure else 'ok':8}{link.name}: {link.summary}"
        yield from (f"{'':12}{detail}" for detail in link.details)
    yield ""
    if broken := chain.first_broken:
        yield f"Verdict: the first broken link is {broken.name}."
        yield f"Cure: {broken.cure}"
        yield from (f"Also: {caveat}" for caveat in chain.caveats)
        return
    yield f"Not checked: {_NOT_CHECKED}"
    if chain.caveats:
        yield "Verdict: no link is broken, but:"
        yield from (f"  {caveat}" for caveat in chain.caveats)
    else:
        yield "Verdict: all is well."


def _chain_as_json(chain: Chain) -> Json:
    broken, coverage = chain.first_broken, chain.facts.coverage
    return {
        "id": chain.port_id,
        "name": chain.facts.name or None,
        "ok": broken is None,
        "first_broken": broken and broken.name,
        "cure": broken and broken.cure,
        "caveats": chain.caveats,
        "not_checked": _NOT_CHECKED,
        "labels": coverage.labels if coverage else None,
        "policies": _policies_as_json(coverage) if coverage else None,
        "links": [
            {
                "name": each.name,
                "ok": not each.cure,
                "summary": each.summary,
                "details": each.details,
                "cure": each.cure or None,
            }
            for each in chain.links
        ],
    }


def _policies_as_json(coverage: Coverage) -> Json:
    return {
        direction: [
            {
                "tier": tier,
                "policy": policy.title,
                "order": policy.order,
                "group_id": policy.group_id or None,
                "doubt": doubt or None,
            }
            for tier, policy, doubt in applied
        ]
        for direction, applied in coverage.policies.items()
    }
