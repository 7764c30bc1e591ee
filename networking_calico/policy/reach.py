"""Who can reach a VM, and with what.

There is no evaluation here. The rules cut traffic and addresses into classes that they can't tell
apart, and ``evaluate.follow`` judges one packet of each class.
"""

import bisect
import enum
import functools
import ipaddress
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from networking_calico.model import labels
from networking_calico.model.addresses import Network
from networking_calico.policy import spans, traffic
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import Journey, PacketVerdict, Stage, follow
from networking_calico.policy.fleet import Kinds, Vm
from networking_calico.policy.rules import EGRESS, INGRESS, Endpoint, RuleAction

# No packet from outside has such a source.
_NOT_ROUTED = (
    *("0.0.0.0/32", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32"),
    *("::/127", "::ffff:0:0/96", "fe80::/10", "ff00::/8"),
)


class State(str, enum.Enum):
    OPEN = "open"
    UNKNOWN = "unknown"
    # These compare two datastores.
    OPENS = "opens"
    CLOSES = "closes"


class Decider(NamedTuple):
    kind: str  # "security group", "policy", "tier", "port security" or "host"
    name: str = ""  # for a security group, its ID

    @property
    def is_group(self) -> bool:
        return self.kind == "security group"


class Judged(NamedTuple):
    state: State
    by: Decider | None
    doubts: tuple[str, ...] = ()


Sweep = list[tuple[range, Judged]]  # by span of traffic; what is closed, or stays so, is left out


class Finding(NamedTuple):
    """Some traffic, and its sources: either outside addresses or VMs."""

    traffic: traffic.Traffic
    judged: Judged
    prefixes: tuple[str, ...] = ()
    vms: int = 0
    groups: tuple[tuple[str, int], ...] = ()  # how many of those VMs each has; "" is for no group


def sweep(
    datastores: Sequence[Datastore],
    source: str,
    destination: str,
    wanted: Iterable[range],
    from_port: str = "",
) -> Sweep:
    """Judge the wanted traffic between two addresses. With two datastores, judge the change."""
    ends = sorted({end for each in datastores for end in _ends(each, source, destination)})
    unwalked = (_unwalked_rules(each, source, destination) for each in datastores)
    may_hide_change = len(datastores) > 1 and next(unwalked) != next(unwalked)
    found: Sweep = []
    for whole in wanted:
        inner = (each for each in ends if whole.start < each < whole.stop)
        for start, stop in itertools.pairwise([whole.start, *inner, whole.stop]):
            packet = traffic.packet_at(start, source, destination)
            journeys = (follow(each, packet, from_port) for each in datastores)
            if judged := _judge(may_hide_change, *journeys):
                follows = found and (found[-1][0].stop, found[-1][1]) == (start, judged)
                found.append((range(found.pop()[0].start if follows else start, stop), judged))
    return found


def _ends(datastore: Datastore, source: str, destination: str) -> Iterator[int]:
    named: list[range] = []
    for sender in datastore.endpoints_at(source):
        named += traffic.named_by(datastore.rules_of(sender, EGRESS))
        for protocol, port in datastore.hosts.special_traffic(sender.host):
            named.append(traffic.span_of(protocol, range(port, port + 1) if port else None))
    for receiver, _ in datastore.receivers_of(destination):
        named += traffic.named_by(
            rule
            for rule in datastore.rules_of(receiver, INGRESS)
            if rule.source is None or datastore.includes(rule.source, source) is not False
        )
    return (end for span in named for end in (span.start, span.stop))


def _unwalked_rules(datastore: Datastore, source: str, destination: str) -> list[object]:
    """The rules that may bear on such a packet, although no walk shows them."""
    hosts, found = datastore.hosts, list[object]()
    senders = [(each, EGRESS) for each in datastore.endpoints_at(source)]
    receivers = [(each, INGRESS) for each, _ in datastore.receivers_of(destination)]
    ends = [*senders, *receivers]
    if any(hosts.why_unpoliced(each.host) for each, _ in ends):
        found += (rule.stored for each in ends for rule in datastore.rules_of(*each))
    if any(hosts.filters_on(each.host) for each, _ in ends):
        for policy in hosts.forward_policies:
            found += (policy.order, *([r.stored for r in own] for own in policy.rules.values()))
    return found


def _judge(may_hide_change: bool, now: Journey, then: Journey | None = None) -> Judged | None:
    if then is None:
        if now.verdict is PacketVerdict.DROPPED:
            return None
        state = State.OPEN if now.verdict is PacketVerdict.PASSES else State.UNKNOWN
        return Judged(state, _decider(now), tuple(now.doubts))
    # Where neither verdict is known, the same way through the policies means no change.
    is_same_way = not may_hide_change and _way_of(now) == _way_of(then)
    if now.verdict is then.verdict and (not now.doubts or is_same_way):
        return None
    if doubts := tuple(dict.fromkeys([*now.doubts, *then.doubts])):
        return Judged(State.UNKNOWN, _decider(then), doubts)
    return Judged(
        State.OPENS if then.verdict is PacketVerdict.PASSES else State.CLOSES, _decider(then)
    )


def _way_of(journey: Journey) -> object:
    steps = (step for each in (*journey.egress, *journey.ingress) for step in each.steps)
    deciding = (step for step in steps if step.action in (RuleAction.ALLOW, RuleAction.DENY))
    return list(journey.doubts), [
        (step.action, step.rule and step.rule.stored) for step in deciding
    ]


def _decider(journey: Journey) -> Decider | None:
    """What drops the packet; or else what lets it in, or may."""
    if journey.reason:
        return Decider("host", journey.reason)
    if journey.verdict is PacketVerdict.DROPPED:
        walks = (*journey.egress, *journey.ingress)
        step = next(each for each in walks if each.verdict is PacketVerdict.DROPPED).steps[-1]
    else:
        steps = (step for each in journey.ingress for step in each.steps)
        if not (allowing := [each for each in steps if each.action is RuleAction.ALLOW]):
            return None
        step = allowing[-1]
    if step.policy:
        group_id = step.policy.group_id
        return (
            Decider("security group", group_id)
            if group_id
            else Decider("policy", step.policy.title)
        )
    if step.tier:
        return Decider("tier", step.tier.name)
    if step.stage is Stage.TUNNEL:
        return Decider("host", "Felix drops a VM's VXLAN and IP-in-IP")
    return Decider("port security", "off" if step.action is RuleAction.ALLOW else "on")


class Reach:
    """Answers for many VMs, and judges each kind once.

    ``datastores`` is the present one, and perhaps the one after a change. ``subnets`` and ``vms``
    are all of the cloud's: an address of theirs is not outside. The last three narrow the answers.
    """

    def __init__(
        self,
        datastores: Sequence[Datastore],
        subnets: Iterable[Network],
        vms: Sequence[Vm],
        sources: Network | None = None,
        protocol: int | None = None,
        port: int | None = None,
    ) -> None:
        self._datastores = datastores
        self._vms = vms
        self._sources = spans.span_of(sources) if sources else range(spans.ADDRESSES[6].stop)
        self._wanted = {version: traffic.chosen(version, protocol, port) for version in (4, 6)}
        singles = [address for vm in vms for address in vm.floating_ips]
        singles += (address for each in datastores for address in each.hosts.addresses)
        self._inside = spans.merged(
            [
                *map(spans.span_of, [*subnets, *map(ipaddress.ip_network, _NOT_ROUTED)]),
                *(span for vm in vms for span in vm.addresses.values()),
                *(range(each, each + 1) for each in map(spans.number_of, singles)),
            ]
        )
        self._receivers = Kinds(datastores, INGRESS)
        self._known: dict[Hashable, tuple[Finding, ...]] = {}

    def from_outside(self, vm: Vm, address: str) -> tuple[Finding, ...]:
        """``address`` is one of the VM's own, or one of its floating IPs."""
        fixed = vm.floating_ips.get(address, address)
        kind = self._receivers.of(vm, fixed), fixed != address
        if (known := self._known.get(kind)) is None:
            known = self._known[kind] = tuple(self._find_from_outside(vm.endpoint(), address))
        return known

    def from_vms(self, vm: Vm, address: str) -> list[Finding]:
        receiver, version = vm.endpoint(), 6 if ":" in address else 4
        named = itertools.chain(*self._named_sources(receiver))
        pools = (spans.span_of(p) for each in self._datastores for p in each.hosts.pool_prefixes)
        ends = sorted({end for span in (*named, *pools) for end in (span.start, span.stop)})
        senders = Kinds(self._datastores, EGRESS)
        alike: dict[Hashable, list[tuple[Vm, str]]] = defaultdict(list)
        for other in (each for each in self._vms if each.port_id != vm.port_id):
            for own, span in other.addresses.items():
                if span.start in spans.ADDRESSES[version] and span.start in self._sources:
                    place = bisect.bisect_right(ends, span.start), other.host == vm.host
                    # One that shares an address with any other VM is judged by itself.
                    is_sharing = len(self._holders[own]) > 1 or address in other.addresses
                    alone = (other.port_id, own) if is_sharing else None
                    alike[other.alike, senders.of(other, own), place, alone].append((other, own))

        groups_by_port: dict[tuple[range, Judged], dict[str, list[str]]] = defaultdict(dict)
        for members in alike.values():
            sender, source = members[0]
            sending = (each.endpoint() for each in self._holders[source] if each is not vm)
            endpoints = (*sending, receiver)
            pair = [each.with_endpoints(*endpoints) for each in self._datastores]
            groups = labels.groups_in(dict(sender.alike.labels)) or [""]
            for each in sweep(pair, source, address, self._wanted[version], sender.port_id):
                groups_by_port[each].update((other.port_id, groups) for other, _ in members)
        return [
            Finding(part, judged, (), len(ports), tuple(_counted(ports.values())))
            for (span, judged), ports in sorted(groups_by_port.items(), key=_by_traffic)
            for part in traffic.parts_of(span)
        ]

    @functools.cached_property
    def _holders(self) -> Mapping[str, list[Vm]]:
        """The VMs that have each address."""
        holders = defaultdict(list)
        for vm in self._vms:
            for address in vm.addresses:
                holders[address].append(vm)
        return holders

    def _find_from_outside(self, receiver: Endpoint, address: str) -> Iterator[Finding]:
        version = 6 if ":" in address else 4
        within = spans.overlap(self._sources, spans.ADDRESSES[version])
        alone = [each.with_endpoints(receiver) for each in self._datastores]
        sources: dict[tuple[range, Judged], list[range]] = defaultdict(list)
        covered = []  # for each class of sources: one of them, all, and the traffic in each state
        for own in spans.partition(within, self._named_sources(receiver)) if within else ():
            outside = {span: spans.first_not_in(self._inside, span) for span in own}
            if firsts := {span: first for span, first in outside.items() if first is not None}:
                source = str(spans.address_of(min(firsts.values())))
                found = sweep(alone, source, address, self._wanted[version])
                for each in found:
                    sources[each] += firsts
                covered.append((source, list(firsts), _by_state(found)))

        for (span, judged), own in sorted(sources.items(), key=_by_traffic):
            # "Port 22 from anywhere" must not lose an office for which more ports are open too.
            wider = (
                each
                for source, sources_too, by_state in covered
                if spans.first_not_in(by_state.get(judged.state, ()), span) is None
                and _has_a_say(judged.by, alone[-1], receiver, span, source, address)
                for each in sources_too
            )
            prefixes = min(self._prefixes(own), self._prefixes([*own, *wider]), key=len)
            yield from (Finding(part, judged, prefixes) for part in traffic.parts_of(span))

    def _named_sources(self, receiver: Endpoint) -> Iterator[Iterable[range]]:
        for datastore in self._datastores:
            for peers in filter(
                None, (each.source for each in datastore.rules_of(receiver, INGRESS))
            ):
                sets = (each.nets for each in datastore.sets_picked_by(peers))
                yield from (
                    map(spans.span_of, nets) for nets in (peers.nets, peers.not_nets, *sets)
                )

    def _prefixes(self, sources: Iterable[range]) -> tuple[str, ...]:
        """A gap that holds only the cloud's own addresses is closed, since those don't count."""
        own = spans.merged(sources)
        gaps = (range(one.stop, other.start) for one, other in itertools.pairwise(own))
        closed = (each for each in gaps if spans.first_not_in(self._inside, each) is None)
        return tuple(spans.prefixes_of(spans.merged([*own, *closed])))


def _has_a_say(
    by: Decider | None,
    datastore: Datastore,
    receiver: Endpoint,
    span: range,
    source: str,
    address: str,
) -> bool:
    """False if the decider is a group or a policy with no rule for this traffic."""
    packet = traffic.packet_at(span.start, source, receiver.floating_ips.get(address, address))
    rules = [
        rule
        for _, own in datastore.tiers_of(receiver, INGRESS)
        for policy, _ in own
        if by and by.name in (policy.group_id, policy.title)
        for rule in policy.rules[INGRESS]
    ]
    return not rules or any(datastore.matches(each, packet) is not False for each in rules)


def _by_state(found: Sweep) -> Mapping[State, list[range]]:
    states = {judged.state for _, judged in found}
    return {state: spans.merged(s for s, each in found if each.state is state) for state in states}


def _by_traffic(item: tuple[tuple[range, Judged], object]) -> tuple[int, int]:
    return item[0][0].start, item[0][0].stop


def _counted(groups: Iterable[list[str]]) -> list[tuple[str, int]]:
    return Counter(itertools.chain.from_iterable(groups)).most_common()
