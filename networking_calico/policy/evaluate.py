"""Follow a packet through one endpoint's policies, and from its source to its destination.

A rule matches, doesn't, or is unsure. Both branches of a doubt are followed.
"""

import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from networking_calico.model.endpoints import ALLOW_ALL_PROFILE
from networking_calico.policy.datastore import Datastore, Selected, Tiers
from networking_calico.policy.rules import (
    EGRESS,
    INGRESS,
    Endpoint,
    Packet,
    Policy,
    PolicyRule,
    RuleAction,
    Tier,
    Truth,
    Unsure,
    all_of,
    reason_of,
)


class PacketVerdict(str, enum.Enum):
    PASSES = "passes"
    DROPPED = "dropped"
    UNKNOWN = "unknown"


class Stage(str, enum.Enum):
    TUNNEL = "tunnel"  # Felix's own check for VXLAN and IP-in-IP
    RULE = "rule"
    END_OF_POLICY = "end of policy"
    END_OF_TIER = "end of tier"
    PROFILE = "profile"


class Step(NamedTuple):
    """With a doubt, the step may or may not happen."""

    stage: Stage
    action: RuleAction | None  # None at the end of a policy, and where the action is not known
    doubt: str = ""
    tier: Tier | None = None
    policy: Policy | None = None
    rule: PolicyRule | None = None
    number: int = 0  # the rule's, from 1


class Walk(NamedTuple):
    endpoint: Endpoint
    direction: str
    packet: Packet  # as this endpoint's policies see it
    steps: Sequence[Step]
    verdict: PacketVerdict

    @property
    def doubts(self) -> list[str]:
        """What leaves the verdict unknown."""
        if self.verdict is not PacketVerdict.UNKNOWN:
            return []
        unsure = (step for step in self.steps if step.doubt and step.action is not RuleAction.LOG)
        return [f"{s.policy.title}: {s.doubt}" if s.policy else s.doubt for s in unsure]


def walk(datastore: Datastore, endpoint: Endpoint, direction: str, packet: Packet) -> Walk:
    drops = direction == EGRESS and datastore.hosts.drops_as_tunnel(endpoint.host, packet)
    steps = [] if drops is False else [Step(Stage.TUNNEL, RuleAction.DENY, reason_of(drops))]
    if drops is not True:
        walker = _Walker(direction, lambda rule: datastore.matches(rule, packet))
        steps += walker.through(endpoint, datastore.tiers_of(endpoint, direction))
    return Walk(endpoint, direction, packet, steps, _verdict(steps))


def cut_off_by(datastore: Datastore, endpoint: Endpoint, direction: str) -> str:
    """Name the operator's policy or tier that drops all of an endpoint's connections, if any."""
    with_groups, culprit = _with_groups(datastore.tiers_of(endpoint, direction)), ""
    for steps in _ways_of_all_traffic(datastore, endpoint, direction):
        last = steps[-1]
        skipping = (s for s in steps if s.action is RuleAction.PASS and s.tier in with_groups)
        if _verdict(steps) is not PacketVerdict.DROPPED:
            return ""
        if last.policy:
            culprit = last.policy.title
        elif last.tier and last.tier not in with_groups:
            culprit = f"tier {last.tier.name}, whose defaultAction is not Pass"
        elif passer := next((s.policy for s in skipping if not s.doubt), None):
            culprit = f"{passer.title}, whose Pass skips the security groups"
        else:
            return ""  # Its security groups allow nothing, which is the tenant's affair.
    return culprit


def mostly_cut_off_by(datastore: Datastore, endpoint: Endpoint, direction: str) -> str:
    """Like ``cut_off_by``, but also names a tier that drops all but what it allows or passes."""
    with_groups = _with_groups(datastore.tiers_of(endpoint, direction))
    ends = (
        f"tier {step.tier.name}, whose defaultAction is not Pass, bar what its rules let through"
        for steps in _ways_of_all_traffic(datastore, endpoint, direction)
        for step in steps
        if step.stage is Stage.END_OF_TIER and step.action is RuleAction.DENY
        if step.tier and step.tier not in with_groups
    )
    return cut_off_by(datastore, endpoint, direction) or next(ends, "")


def _with_groups(tiers: Tiers) -> set[Tier]:
    return {tier for tier, own in tiers if any(each.policy.group_id for each in own)}


def _ways_of_all_traffic(
    datastore: Datastore, endpoint: Endpoint, direction: str
) -> Iterator[list[Step]]:
    """For each address, the steps that any packet may reach. None if only groups apply."""
    tiers = datastore.tiers_of(endpoint, direction)
    if all(each.policy.group_id for _, own in tiers for each in own):
        return

    def matches(address: str, rule: PolicyRule) -> Truth:
        (own, far), version = rule.peers(direction), 6 if ":" in address else 4
        is_own = own is None or datastore.includes(own, address)
        is_any = rule.is_for_all_traffic and (far is None or far.include_all(version))
        return all_of((rule.ip_version in (None, version), is_own, is_any or Unsure("for some")))

    for address in endpoint.own_addresses:
        yield _Walker(direction, functools.partial(matches, address)).through(endpoint, tiers)


def _verdict(steps: Sequence[Step]) -> PacketVerdict:
    actions = {step.action for step in steps if step.stage is not Stage.END_OF_POLICY}
    if None in actions or (RuleAction.ALLOW in actions and RuleAction.DENY in actions):
        return PacketVerdict.UNKNOWN
    return PacketVerdict.PASSES if RuleAction.ALLOW in actions else PacketVerdict.DROPPED


class _Walker:
    """Collects each step that the packet may reach."""

    def __init__(self, direction: str, matches: Callable[[PolicyRule], Truth]) -> None:
        self._direction = direction
        self._matches = matches
        self._steps: list[Step] = []

    def through(self, endpoint: Endpoint, tiers: Tiers) -> list[Step]:
        for tier, policies in tiers:
            if not self._may_get_past(tier, policies):
                return self._steps
        return [*self._steps, _profiles(endpoint)]

    def _may_get_past(self, tier: Tier, policies: Sequence[Selected]) -> bool:
        if tier.doubt:
            self._steps.append(Step(Stage.END_OF_TIER, None, tier.doubt, tier))
            return True
        may_pass, may_be_undecided, may_skip_tier = False, False, True
        for policy, doubt in policies:
            actions = self._actions_of(tier, policy, doubt)
            may_pass = may_pass or RuleAction.PASS in actions
            if None in actions:
                may_be_undecided = True
            elif not doubt:
                return may_pass
            may_skip_tier = may_skip_tier and bool(doubt)
        if may_be_undecided:
            self._steps.append(Step(Stage.END_OF_TIER, tier.default_action, "", tier))
            may_pass = may_pass or tier.default_action is RuleAction.PASS
        return may_pass or may_skip_tier

    def _actions_of(self, tier: Tier, policy: Policy, doubt: str) -> list[RuleAction | None]:
        """What the policy may do, if it applies. None means that it may decide nothing."""
        actions: list[RuleAction | None] = []
        for number, rule in enumerate(policy.rules[self._direction], 1):
            matches = self._matches(rule)
            if matches is False:
                continue
            own_doubt = doubt if matches is True else reason_of(matches)
            self._steps.append(Step(Stage.RULE, rule.action, own_doubt, tier, policy, rule, number))
            actions.append(rule.action)
            if matches is True and rule.action is not RuleAction.LOG:
                return actions
        self._steps.append(Step(Stage.END_OF_POLICY, None, doubt, tier, policy))
        return [*actions, None]


def _profiles(endpoint: Endpoint) -> Step:
    if not endpoint.profiles:
        return Step(Stage.PROFILE, RuleAction.DENY)
    if endpoint.profiles[0] == ALLOW_ALL_PROFILE:
        return Step(Stage.PROFILE, RuleAction.ALLOW)
    return Step(Stage.PROFILE, None, f"the profile {endpoint.profiles[0]} is not evaluated")


class Journey(NamedTuple):
    """A direction has several walks if its address is on several endpoints."""

    verdict: PacketVerdict
    egress: Sequence[Walk] = ()
    ingress: Sequence[Walk] = ()
    doubts: Sequence[str] = ()  # what leaves the verdict unknown
    reason: str = ""  # for a verdict in which no policy has a say


def follow(datastore: Datastore, packet: Packet, from_port: str = "") -> Journey:
    """``from_port`` says which port sends, in case several have the source address."""
    holders = datastore.endpoints_at(packet.source)
    senders = [each for each in holders if from_port in ("", each.port_id)]
    receivers = datastore.receivers_of(packet.destination)
    if decided := _before_any_policy(datastore, packet, senders, receivers):
        return decided

    # Ingress is walked even if egress drops the packet, so that one run shows all that must change.
    ingress = [walk(datastore, each, INGRESS, _to(packet, fixed)) for each, fixed in receivers]
    egress = [
        walk(datastore, sender, EGRESS, _to(packet, address))
        for sender in senders
        for address in _destinations_seen_by(sender, packet, receivers)
    ]
    found = [{each.verdict for each in walks} for walks in (egress, ingress)]
    # On one host, both directions are judged before the source is translated.
    is_leaving = any(sender.host != each.host for sender in senders for each, _ in receivers)
    masquerade = datastore.hosts.masquerade_of(packet) if is_leaving else ""
    if {PacketVerdict.DROPPED} in (found[:1] if masquerade else found):
        return Journey(PacketVerdict.DROPPED, egress, ingress)

    doubts = [masquerade] if masquerade else []
    for each in (*egress, *ingress):
        doubts += (*each.doubts, *_doubts_of_host(datastore, each, packet))
    if len(holders) > 1:
        doubts += _shared(packet.source, holders, found[0])
    if len(ingress) > 1:
        doubts += _shared(packet.destination, [each for each, _ in receivers], found[0] | found[1])
    if doubts:
        return Journey(PacketVerdict.UNKNOWN, egress, ingress, list(dict.fromkeys(doubts)))
    return Journey(PacketVerdict.PASSES, egress, ingress)


def _before_any_policy(
    datastore: Datastore,
    packet: Packet,
    senders: Sequence[Endpoint],
    receivers: Sequence[tuple[Endpoint, str]],
) -> Journey | None:
    hosts = datastore.hosts
    ends = (*senders, *(each for each, _ in receivers))
    if doubts := sorted({hosts.why_unpoliced(each.host) for each in ends} - {""}):
        return Journey(PacketVerdict.UNKNOWN, doubts=doubts)
    if senders and all(services := [hosts.service_for(each.host, packet) for each in senders]):
        reason = f"Felix hands it to the VM's host, whatever the policies say. {services[0]}"
        return Journey(PacketVerdict.PASSES, reason=reason)
    if doubts := _why_not_policed(datastore, packet, senders, receivers):
        return Journey(PacketVerdict.UNKNOWN, doubts=doubts)
    lacks = [hosts.lacks_ipv6(each.host) for each, _ in receivers if packet.version == 6]
    if lacks and all(lacks):
        return Journey(PacketVerdict.DROPPED, reason=f"{lacks[0]}, so no IPv6 reaches the VM")
    return None


def _doubts_of_host(datastore: Datastore, walked: Walk, packet: Packet) -> list[str]:
    hosts, host = datastore.hosts, walked.endpoint.host
    found = [*hosts.filters_on(host), hosts.lacks_ipv6(host) if packet.version == 6 else ""]
    if walked.direction == INGRESS and walked.packet != packet:
        found.append(hosts.why_not_translated(host))
    return list(filter(None, found))


def _to(packet: Packet, address: str) -> Packet:
    return packet if address == packet.destination else packet._replace(destination=address)


def _destinations_seen_by(
    sender: Endpoint, packet: Packet, receivers: Sequence[tuple[Endpoint, str]]
) -> list[str]:
    """The receiver's host translates a floating IP, before the egress of its own VMs."""
    seen = {fixed if each.host == sender.host else packet.destination for each, fixed in receivers}
    return sorted(seen) or [packet.destination]


def _why_not_policed(
    datastore: Datastore,
    packet: Packet,
    senders: Sequence[Endpoint],
    receivers: Sequence[tuple[Endpoint, str]],
) -> list[str]:
    """Why the endpoints' policies may not be what decides, if there is a reason."""
    if senders and receivers:
        at_destination = datastore.endpoints_at(packet.destination)
        if any(sender in at_destination for sender in senders):
            return [f"{packet.destination} is the sender's own, so Felix may never see the packet"]
        return []
    if not (senders or receivers):
        return ["neither address is an endpoint's, so no policy applies"]
    reason = datastore.hosts.why_not_forwarded(packet.destination if senders else packet.source)
    return [reason] if reason else []


def _shared(address: str, endpoints: Sequence[Endpoint], verdicts: set[PacketVerdict]) -> list[str]:
    """A port that migrates has two endpoints, which matters only if they disagree."""
    if len({each.port_id for each in endpoints}) == 1 and len(verdicts) == 1:
        return []
    places = ", ".join(f"port {each.port_id} on {each.host}" for each in endpoints)
    return [f"{address} is on {len(endpoints)} endpoints, and routing picks one: {places}"]
