"""``calico-neutron trace``: follow one new connection, and find what would admit it."""

import ipaddress
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from networking_calico.inspect import lookup
from networking_calico.inspect.describe import GroupRules, read_rules
from networking_calico.inspect.explain import Chain, Explainer
from networking_calico.inspect.lookup import End, Match, NoSingleEndError, find_endpoints
from networking_calico.inspect.remedy import Remedy, remedy_for
from networking_calico.mirror.object_type import Backends
from networking_calico.model import addresses
from networking_calico.model.resources import Documents
from networking_calico.policy import reach, spans, traffic
from networking_calico.policy.applying import Applied
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import Journey, PacketVerdict, Walk, follow
from networking_calico.policy.rules import WITH_PORTS, Packet, packet_of
from networking_calico.reconciler.reconciler import again_if_etcd_moved_on
from networking_calico.sources import objects, ranges, unsupported
from networking_calico.sources.policies import read_policies, read_sets_and_hosts
from networking_calico.util.errors import InputError


class Question(NamedTuple):
    source: str
    destination: str
    protocol: int
    port: int | None
    applied: Applied | None = None  # the file of --with


class Leg(NamedTuple):
    walk: Walk
    remedy: Remedy | None  # only if the walk drops the packet


class Trace(NamedTuple):
    source: End
    destination: End
    packet: Packet
    verdict: PacketVerdict
    legs: Sequence[Leg]  # egress first
    doubts: Sequence[str]  # what leaves the verdict unknown
    chains: Mapping[str, Chain]  # of the ends' ports, except those of other regions
    rules: GroupRules
    notes: Sequence[str]
    reason: str  # for a verdict that no one walk gives
    open_ports: Sequence[range] | None  # if no port was given, and the protocol has them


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
        datastore = self._datastore(endpoints, revision, question.applied)
        packet = packet_of(source.address, destination.address, question.protocol, question.port)
        journey = _journey(datastore, packet, source, destination)
        open_ports = None
        if (
            packet.protocol in WITH_PORTS
            and not packet.port
            and (journey.egress or journey.ingress)
        ):
            journey, open_ports = _on_each_port(datastore, packet, source, journey)
        journey = _minding_wide_pairs(journey, matches, notes)
        walks = [*journey.egress, *journey.ingress]

        elsewhere = {
            e.port_id for e in datastore.endpoints if e.namespace != self._keyspace.namespace
        }
        known = {each for match in matches for each in match.ports}
        port_ids = {*source.port_ids, *destination.port_ids} - (elsewhere - known)
        chains = self._explainer.explain(sorted(port_ids), datastore)
        ports = {chain.port_id: chain.facts.port for chain in chains}
        # etcd may apply the policies of groups that the ports have left.
        group_ids = {step.policy.group_id for each in walks for step in each.steps if step.policy}
        group_ids.update(*(chain.facts.rules.groups for chain in chains))
        with self._database.snapshot() as snapshot:
            rules = read_rules(self._backends, snapshot, group_ids - {""})

        def leg(walk: Walk) -> Leg:
            if walk.verdict is not PacketVerdict.DROPPED:
                return Leg(walk, None)
            port = ports.get(walk.endpoint.port_id)
            return Leg(walk, remedy_for(walk, port, datastore, rules, self._backends))

        notes += _notes(datastore, walks, lambda each: _journey(each, packet, source, destination))
        notes += question.applied.notes if question.applied else ()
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
            journey.reason,
            open_ports,
        )

    def _match(self, what: str) -> Match:
        if address := lookup.as_address(what):
            return self._match_address(what, address)
        port_ids = lookup.find_ports(what, self._database, self._store, self._keyspace)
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
            ports = objects.read_ports(snapshot, lookup.ports_of_address(snapshot, address))
            if ports:
                return Match(what, address, ports)
            subnet = next(
                (each for each in ranges.routed_ranges(snapshot) if each.holds(address)), None
            )
            parsed = ipaddress.ip_address(address)
            pairs = [each for each in unsupported.wide_pairs(snapshot) if parsed in each[1]]
        return Match(what, address, ports, subnet, pairs)

    def _find_ends(
        self, source: Match, destination: Match, revision: int
    ) -> tuple[Documents, tuple[End, End, list[str]]]:
        port_ids, wanted = (
            {*source.ports, *destination.ports},
            source.addresses | destination.addresses,
        )
        while True:
            endpoints = find_endpoints(self._store, revision, port_ids, wanted)
            found = Datastore(endpoints)
            resolved = lookup.resolve(source, destination, found)
            used = {resolved[0].address, resolved[1].address}
            used.update(fixed for _, fixed in found.receivers_of(resolved[1].address))
            # Scan again only if etcd has given an end an address that Neutron doesn't know of.
            if used <= wanted:
                return endpoints, resolved
            wanted |= used

    def _datastore(self, endpoints: Documents, revision: int, applied: Applied | None) -> Datastore:
        documents = (
            endpoints
            | read_policies(self._store, revision, self._keyspace.namespace, endpoints)
            | read_sets_and_hosts(self._store, revision)
        )
        return Datastore(applied.onto(documents) if applied else documents)


def _journey(datastore: Datastore, packet: Packet, source: End, destination: End) -> Journey:
    if cut_off := source.cut_off or destination.cut_off:
        return Journey(PacketVerdict.DROPPED, reason=cut_off)
    journey = follow(datastore, packet, source.sending_port)
    doubts = [end.doubt for end in (source, destination) if end.doubt]
    # A gateway is no VM, but Felix lets a VM reach the DNS server there.
    return (
        Journey(PacketVerdict.UNKNOWN, doubts=doubts) if doubts and not journey.reason else journey
    )


def _on_each_port(
    datastore: Datastore, packet: Packet, source: End, journey: Journey
) -> tuple[Journey, list[range]]:
    """Returns the journey with a verdict for all ports together, and the ports that are open."""
    whole = traffic.span_of(packet.protocol)
    found = reach.sweep([datastore], *packet[:2], [whole], source.sending_port)
    passing = spans.merged(span for span, judged in found if judged.state is reach.State.OPEN)
    ports = [each.ports or range(1, 65536) for span in passing for each in traffic.parts_of(span)]
    doubts = list(dict.fromkeys(doubt for _, judged in found for doubt in judged.doubts))
    if passing == [whole]:
        return journey._replace(verdict=PacketVerdict.PASSES, doubts=()), ports
    if not found and journey.verdict is not PacketVerdict.DROPPED:
        return journey._replace(
            verdict=PacketVerdict.DROPPED, doubts=(), reason="no port is open"
        ), []
    return journey._replace(doubts=doubts), ports


def _minding_wide_pairs(journey: Journey, matches: Iterable[Match], notes: list[str]) -> Journey:
    """Whoever asks about an address within such a pair probably takes it for the VM's."""
    for match in (each for each in matches if each.wide_pairs):
        # A pair of 0.0.0.0/0 holds every address, so it is no sign of that.
        if journey.verdict is PacketVerdict.PASSES and any(
            p.prefixlen for _, p in match.wide_pairs
        ):
            doubt = (
                f"{match.pairs_in_words}. If the address is outside the cloud, the packet passes"
            )
            journey = journey._replace(verdict=PacketVerdict.UNKNOWN, doubts=[doubt])
        else:
            notes.append(f"{match.pairs_in_words}.")
    return journey


def _notes(
    datastore: Datastore, walks: Sequence[Walk], journey_in: Callable[[Datastore], Journey]
) -> Iterator[str]:
    ignored = (each for walk in walks for each in datastore.ignored_policies(walk.endpoint))
    for policy in dict.fromkeys(ignored):
        yield f"Felix ignores {policy.title}: {policy.ignored_because}."
    verdict, older = journey_in(datastore).verdict, datastore.with_old_order()
    if (by_old_order := journey_in(older).verdict) is not verdict:
        yield (
            "Felix before v3.32 sorts policies with the same order in another way, and its verdict "
            f"is '{by_old_order.value}'. Give each of your policies an order of its own."
        )
    if (by_names := journey_in(older.with_tiers_from_names()).verdict) not in (
        verdict,
        by_old_order,
    ):
        yield (
            "Felix v3.29 to v3.31 take a policy's tier from the start of its name, and their "
            f"verdict is '{by_names.value}'. Start each policy's name with its tier and a dot."
        )
