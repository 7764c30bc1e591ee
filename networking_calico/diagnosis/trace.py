"""Gather what bears on one new connection, and follow it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from networking_calico.diagnosis import ends, remedies, search, stored
from networking_calico.diagnosis.chain import Chain, Explainer
from networking_calico.diagnosis.ends import End, Match, NoSingleEndError
from networking_calico.diagnosis.group_rules import GroupRules
from networking_calico.diagnosis.remedies import Remedy
from networking_calico.errors import InputError
from networking_calico.mirror.object_type import Backends
from networking_calico.mirror.security_groups import policy_translator
from networking_calico.model import addresses
from networking_calico.model.records import Port
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.journey import Journey, follow
from networking_calico.policy.packets import Packet, packet_of
from networking_calico.policy.walk import Verdict, Walk
from networking_calico.reconciler.reconciler import again_if_etcd_moved_on
from networking_calico.sources import objects, ranges


class Question(NamedTuple):
    source: str
    destination: str
    protocol: int
    port: int | None


class Leg(NamedTuple):
    walk: Walk
    remedy: Remedy | None  # only if the walk drops the packet


class Trace(NamedTuple):
    source: End
    destination: End
    packet: Packet
    verdict: Verdict
    legs: Sequence[Leg]  # egress first
    doubts: Sequence[str]  # what leaves the verdict unknown
    chains: Mapping[str, Chain]  # of the ends' ports, except those of other regions
    rules: GroupRules
    notes: Sequence[str]


class Tracer:
    def __init__(self, backends: Backends, pair_warning: str) -> None:
        self._backends = backends
        self._database, self._store = backends.database, backends.store
        self._keyspace = backends.keyspace
        self._explainer = Explainer(backends, pair_warning)

    @again_if_etcd_moved_on
    def trace(self, question: Question) -> Trace:
        """Raises ``NoSingleEndError``. Whatever decides is read from one revision of etcd."""
        matches = self._match(question.source), self._match(question.destination)
        revision = self._store.revision()
        endpoints, (source, destination, notes) = self._find_ends(*matches, revision)
        datastore = self._datastore(endpoints, revision)
        packet = packet_of(source.address, destination.address, question.protocol, question.port)
        journey = _journey(datastore, packet, source, destination)
        walks = [*journey.egress, *journey.ingress]

        elsewhere = {
            e.port_id for e in datastore.endpoints if e.namespace != self._keyspace.namespace
        }
        known = {each for match in matches for each in match.ports}
        port_ids = {*source.port_ids, *destination.port_ids} - (elsewhere - known)
        ports, rules = self._read_neutron(port_ids, walks)
        chains = self._explainer.explain_with(sorted(port_ids), endpoints, datastore)

        def leg(walk: Walk) -> Leg:
            if walk.verdict is not Verdict.DROPPED:
                return Leg(walk, None)
            port = ports.get(walk.endpoint.port_id)
            return Leg(walk, remedies.remedy_for(walk, port, datastore, rules, self._keyspace))

        older = _journey(datastore.with_old_order(), packet, source, destination)
        notes += _notes(datastore, walks, journey.verdict, older.verdict)
        return Trace(
            source,
            destination,
            packet,
            journey.verdict,
            list(map(leg, walks)),
            journey.doubts,
            {chain.port_id: chain for chain in chains},
            rules,
            notes,
        )

    def _match(self, what: str) -> Match:
        if address := search.as_address(what):
            return self._match_address(what, address)
        port_ids = search.find_ports(what, self._database, self._store, self._keyspace)
        if not port_ids:
            raise NoSingleEndError(f"nothing matches {what!r}, in Neutron or in etcd")
        if len(port_ids) > 1:
            raise NoSingleEndError(f"{len(port_ids)} ports match {what!r}; give one", port_ids)
        with self._database.snapshot() as snapshot:
            ports = objects.read_ports(snapshot, set(port_ids))
        return Match(what, "", {each: ports.get(each) for each in port_ids})

    def _match_address(self, what: str, address: str) -> Match:
        """Never by name: a tenant could name its port after an address outside the cloud."""
        if addresses.single(address) != address:
            raise InputError(f"{what!r} has a zone or is IPv4-mapped; give the plain address")
        with self._database.snapshot() as snapshot:
            ports = objects.read_ports(snapshot, search.ports_of_address(snapshot, address))
            subnets = [] if ports else ranges.read_ranges(snapshot, None)
            around = [each for each in subnets if each.holds(address)]
            routed = ranges.routed_networks(snapshot, {each.network_id for each in around})
        subnet = next((each for each in around if each.network_id in routed), None)
        return Match(what, address, ports, subnet)

    def _find_ends(
        self, source: Match, destination: Match, revision: int
    ) -> tuple[stored.Documents, tuple[End, End, list[str]]]:
        port_ids, wanted = (
            {*source.ports, *destination.ports},
            source.addresses | destination.addresses,
        )
        while True:
            endpoints = stored.find_endpoints(self._store, revision, port_ids, wanted)
            found = Datastore(endpoints)
            resolved = ends.resolve(source, destination, found)
            used = {resolved[0].address, resolved[1].address}
            used.update(fixed for _, fixed in found.receivers_of(resolved[1].address))
            # Scan again only if etcd has given an end an address that Neutron doesn't know of.
            if used <= wanted:
                return endpoints, resolved
            wanted |= used

    def _datastore(self, endpoints: stored.Documents, revision: int) -> Datastore:
        hosts = {each.host for each in Datastore(endpoints).endpoints}
        return Datastore(
            endpoints
            | stored.read_policies(self._store, revision, self._keyspace.namespace, endpoints)
            | stored.read_sets_and_hosts(self._store, revision, hosts)
        )

    def _read_neutron(
        self, port_ids: Collection[str], walks: Sequence[Walk]
    ) -> tuple[dict[str, Port], GroupRules]:
        group_ids = {step.policy.group_id for walk in walks for step in walk.steps if step.policy}
        with self._database.snapshot() as snapshot:
            ports = objects.read_ports(snapshot, port_ids)
            group_ids.update(each for port in ports.values() for each, _ in port.groups)
            groups = objects.read_groups(snapshot, group_ids - {""})
            remotes = {
                rule.remote_group_id or "" for each in groups.values() for rule in each.rules
            }
            names = objects.read_group_names(snapshot, remotes.union(groups) - {""})
        return ports, GroupRules(groups, names, policy_translator(self._backends))


def _journey(datastore: Datastore, packet: Packet, source: End, destination: End) -> Journey:
    if source.cut_off or destination.cut_off:
        return Journey(Verdict.DROPPED)
    if doubts := [end.doubt for end in (source, destination) if end.doubt]:
        return Journey(Verdict.UNKNOWN, doubts=doubts)
    return follow(datastore, packet, source.port_ids[0] if source.is_named_port else "")


def _notes(
    datastore: Datastore, walks: Sequence[Walk], verdict: Verdict, older: Verdict
) -> Iterator[str]:
    ignored = (each for walk in walks for each in datastore.ignored_policies(walk.endpoint))
    for policy in dict.fromkeys(ignored):
        yield f"Felix ignores {policy.title}: {policy.ignored_because}."
    if older is not verdict:
        yield (
            "Felix before v3.32 sorts policies with the same order in another way, and its verdict "
            f"is '{older.value}'. Give each of your policies an order of its own."
        )
