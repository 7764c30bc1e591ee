"""``calico-neutron trace``: follow one new connection, and find what would admit it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from networking_calico.inspect import lookup
from networking_calico.inspect.describe import GroupRules, protocol_name, read_rules
from networking_calico.inspect.explain import Chain, Explainer
from networking_calico.inspect.lookup import (
    End,
    Match,
    NoSingleEndError,
    find_endpoints,
    read_policies,
    read_sets_and_hosts,
)
from networking_calico.mirror.object_type import Backends
from networking_calico.model import addresses
from networking_calico.model.keys import Keyspace
from networking_calico.model.records import Port
from networking_calico.policy.datastore import Datastore, Documents, switch_for
from networking_calico.policy.evaluate import Journey, PacketVerdict, Stage, Walk, follow, walk
from networking_calico.policy.parsing import PolicyParser
from networking_calico.policy.rules import INGRESS, PINGS, WITH_PORTS, Packet, packet_of
from networking_calico.reconciler.reconciler import again_if_etcd_moved_on
from networking_calico.sources import objects, ranges
from networking_calico.util.errors import InputError

_OUT_OF_REACH = "No security group rule can admit it: a policy of yours decides first."


class Question(NamedTuple):
    source: str
    destination: str
    protocol: int
    port: int | None


class Remedy(NamedTuple):
    advice: str
    command: str = ""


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
            return Leg(walk, remedy_for(walk, port, datastore, rules, self._keyspace))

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
            subnets = [] if ports else ranges.read_ranges(snapshot, None)
            around = [each for each in subnets if each.holds(address)]
            routed = ranges.routed_networks(snapshot, {each.network_id for each in around})
        subnet = next((each for each in around if each.network_id in routed), None)
        return Match(what, address, ports, subnet)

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

    def _datastore(self, endpoints: Documents, revision: int) -> Datastore:
        hosts = {each.host for each in Datastore(endpoints).endpoints}
        return Datastore(
            endpoints
            | read_policies(self._store, revision, self._keyspace.namespace, endpoints)
            | read_sets_and_hosts(self._store, revision, hosts)
        )


def _journey(datastore: Datastore, packet: Packet, source: End, destination: End) -> Journey:
    if source.cut_off or destination.cut_off:
        return Journey(PacketVerdict.DROPPED)
    if doubts := [end.doubt for end in (source, destination) if end.doubt]:
        return Journey(PacketVerdict.UNKNOWN, doubts=doubts)
    return follow(datastore, packet, source.port_ids[0] if source.is_named_port else "")


def _notes(
    datastore: Datastore, walks: Sequence[Walk], verdict: PacketVerdict, older: PacketVerdict
) -> Iterator[str]:
    ignored = (each for walk in walks for each in datastore.ignored_policies(walk.endpoint))
    for policy in dict.fromkeys(ignored):
        yield f"Felix ignores {policy.title}: {policy.ignored_because}."
    if older is not verdict:
        yield (
            "Felix before v3.32 sorts policies with the same order in another way, and its verdict "
            f"is '{older.value}'. Give each of your policies an order of its own."
        )


def remedy_for(
    dropped: Walk, port: Port | None, datastore: Datastore, rules: GroupRules, keyspace: Keyspace
) -> Remedy:
    """``port`` is None if the endpoint is not of a port in this Neutron."""
    if dropped.steps[-1].stage is Stage.TUNNEL:
        switch = switch_for(dropped.packet)
        return Remedy(f"No rule can admit it. Set {switch} in FelixConfiguration, for every VM.")
    if port is None:
        return Remedy("This Neutron has no such port, so none of its rules can admit it.")
    if not port.port_security:
        if dropped.steps[-1].stage is Stage.PROFILE:
            return _resync("Its port security is off, and etcd doesn't say so:", port)
        return Remedy("Its port security is off, so only a policy of yours can admit it.")

    def would_help(group_id: str) -> bool:
        allowing = {"spec": {dropped.direction: [{"action": "Allow"}]}}
        changed = datastore.with_policy(keyspace.policy(group_id).key, allowing)
        again = walk(changed, dropped.endpoint, dropped.direction, dropped.packet)
        return again.verdict is PacketVerdict.PASSES

    # A new group's ID could sort anywhere, so try the last place.
    candidates = [group_id for group_id, _ in port.groups] or ["f" * 8]
    if not (group_ids := list(filter(would_help, candidates))):
        return Remedy(_OUT_OF_REACH)
    parser = PolicyParser()
    for group_id in group_ids:
        for rule, wanted in rules.translations(group_id, dropped.direction):
            if datastore.matches(parser.rule(wanted, keyspace.namespace), dropped.packet) is True:
                title = rules.title(group_id)
                return _resync(f"Rule {rule.id} of {title} admits it, but not yet in etcd:", port)
    return _new_rule(dropped, port, group_ids[0] if port.groups else "", rules)


def _resync(advice: str, port: Port) -> Remedy:
    return Remedy(
        advice, shlex.join(["calico-resync", "--port", port.id, "--include-sgs-for-ports"])
    )


def _new_rule(dropped: Walk, port: Port, group_id: str, rules: GroupRules) -> Remedy:
    is_wide = dropped.packet.protocol in WITH_PORTS and dropped.packet.port is None
    what = "it on every port (give --port for one)" if is_wide else "it"
    if group_id:
        advice = f"This rule would admit {what}, for every member of {rules.title(group_id)}:"
        return Remedy(advice, shlex.join(_rule_command(dropped, group_id)))
    name = f"port-{port.id}"
    commands = (
        ["openstack", "security", "group", "create", f"--project={port.project_id}", name],
        _rule_command(dropped, name),
        ["openstack", "port", "set", "--security-group", name, port.id],
    )
    advice = (
        f"The port is in no security group. A new one, which allows all egress, would admit {what}:"
    )
    # A second rule for egress would be of no use.
    needed = commands if dropped.direction == INGRESS else commands[::2]
    return Remedy(advice, " && ".join(map(shlex.join, needed)))


def _rule_command(dropped: Walk, group: str) -> list[str]:
    packet = dropped.packet
    remote = packet.source if dropped.direction == INGRESS else packet.destination
    command = ["openstack", "security", "group", "rule", "create", f"--{dropped.direction}"]
    command += ["--ethertype", f"IPv{packet.version}"]
    command += ["--protocol", protocol_name(packet.protocol)]
    if packet.protocol in PINGS:
        command += ["--icmp-type", str(packet.icmp_type)]
    if packet.port:
        command += ["--dst-port", str(packet.port)]
    return [*command, "--remote-ip", addresses.host_prefix(remote), group]
