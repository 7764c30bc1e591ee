"""Describe rules and packets in words, and tie the policies in etcd back to Neutron's rules."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from networking_calico.db.database import Snapshot
from networking_calico.mirror.groups import policy_translator
from networking_calico.mirror.object_type import Backends
from networking_calico.model import compare, protocols
from networking_calico.model.policies import PolicyTranslator
from networking_calico.model.records import Rule, SecurityGroup
from networking_calico.model.resources import Json, section, strings
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import cut_off_by
from networking_calico.policy.rules import (
    DIRECTIONS,
    PINGS,
    WITH_PORTS,
    Endpoint,
    Packet,
    Policy,
    PolicyRule,
    RuleAction,
)
from networking_calico.policy.traffic import Traffic
from networking_calico.sources import objects
from networking_calico.util.text import abridged


def rule_in_words(rule: Rule, group_names: Mapping[str, str]) -> str:
    """Such as "allows IPv4 tcp port 22 from 10.0.0.0/8"."""
    preposition = "from" if rule.direction == "ingress" else "to"
    return f"allows {rule.ethertype} {_traffic(rule)} {preposition} {_remote(rule, group_names)}"


def _traffic(rule: Rule) -> str:
    number, low, high = protocols.number_of(rule.protocol), rule.port_range_min, rule.port_range_max
    if number == protocols.ANY:
        return "traffic"
    name = f"protocol {rule.protocol}" if str(rule.protocol).isdigit() else str(rule.protocol)
    if number in (protocols.ICMP, protocols.ICMPV6):
        parts = {"type": low, "code": high}
        return name + "".join(
            f" {part} {value}" for part, value in parts.items() if value is not None
        )
    if low is None:
        return name
    return f"{name} port {low}" if low == high else f"{name} ports {low} to {high}"


def _remote(rule: Rule, group_names: Mapping[str, str]) -> str:
    if rule.remote_group_id:
        return (
            f"the members of group {group_names.get(rule.remote_group_id) or rule.remote_group_id}"
        )
    if rule.remote_addresses is not None:
        count = len(rule.remote_addresses)
        return f"the {count} addresses of address group {rule.remote_address_group_id}"
    return rule.remote_ip_prefix or "anywhere"


class GroupRules(NamedTuple):
    groups: Mapping[str, SecurityGroup]
    names: Mapping[str, str]  # of those groups, and of the remote groups of their rules
    translate: PolicyTranslator

    def title(self, group_id: str) -> str:
        name = self.names.get(group_id)
        return f"security group {name} ({group_id})" if name else f"security group {group_id}"

    def translations(self, group_id: str, direction: str) -> Iterator[tuple[Rule, Json]]:
        """Each of the group's rules that Calico can express, with what etcd should hold for it."""
        group = self.groups.get(group_id)
        for rule in group.rules if group else ():
            if rule.direction == direction:
                [policy] = self.translate(SecurityGroup(group_id, rules=(rule,)), [])
                yield from ((rule, each) for each in policy.spec[direction])

    def origin_of(self, group_id: str, direction: str, stored: Json) -> Rule | None:
        """The Neutron rule that a stored rule means the same as. etcd holds no rule's ID."""
        for rule, wanted in self.translations(group_id, direction):
            if not any(compare.field_differences("", {direction: [stored]}, {direction: [wanted]})):
                return rule
        return None


def read_rules(backends: Backends, snapshot: Snapshot, group_ids: Collection[str]) -> GroupRules:
    groups = objects.read_groups(snapshot, set(group_ids))
    rules = (rule for group in groups.values() for rule in group.rules)
    remotes = {rule.remote_group_id for rule in rules if rule.remote_group_id}
    names = objects.read_group_names(snapshot, remotes.union(groups))
    return GroupRules(groups, names, policy_translator(backends))


class Selecting(NamedTuple):
    """A policy that selects the port, or with a doubt, one that may."""

    tier: str
    policy: Policy
    doubt: str


class Coverage(NamedTuple):
    labels: Mapping[str, str]
    policies: Mapping[str, tuple[Selecting, ...]]  # for each direction, in Felix's order
    ignored: tuple[Policy, ...]  # by Felix, as invalid
    late_denials: Mapping[Policy, str]  # each with why it comes after the port's security groups
    cut_off: Mapping[str, str]  # by direction: the operator's policy or tier that drops all of it

    def own(self, *directions: str) -> list[Policy]:
        """The operator's policies."""
        listed = (each.policy for own in directions for each in self.policies[own])
        return [policy for policy in dict.fromkeys(listed) if not policy.group_id]

    def lines(self, direction: str, group_names: Mapping[str, str]) -> Iterator[str]:
        """A security group's rules are left out: they have a link of their own."""
        for tier, policy, doubt in self.policies[direction]:
            order = "no order" if policy.order is None else f"order {policy.order}"
            group = policy.group_id
            name = f"security group {group_names.get(group) or group}" if group else policy.title
            yield f"tier {tier}, {order}: {name}" + (f" (perhaps: {doubt})" if doubt else "")
            if not group:
                yield from (f"    {policy_rule_in_words(rule)}" for rule in policy.rules[direction])

    def warnings(self) -> Iterator[str]:
        for policy in self.ignored:
            yield f"Felix ignores {policy.title}: {policy.ignored_because}"
        for policy, reason in self.late_denials.items():
            yield (
                f"{policy.title} has a Deny, but {reason}. So it comes after the security groups, "
                "and doesn't stop what they allow"
            )


def coverage_of(endpoint: Endpoint, datastore: Datastore) -> Coverage:
    policies = {
        direction: tuple(
            Selecting(tier.name, *each)
            for tier, selected in datastore.tiers_of(endpoint, direction)
            for each in selected
        )
        for direction in DIRECTIONS
    }
    late = {
        policy: reason
        for direction, applied in policies.items()
        if any(each.policy.group_id for each in applied)
        for _, policy, _ in applied
        if policy.denies(direction) and (reason := datastore.why_too_late(policy))
    }
    culprits = {direction: cut_off_by(datastore, endpoint, direction) for direction in DIRECTIONS}
    cut_off = {direction: culprit for direction, culprit in culprits.items() if culprit}
    ignored = tuple(datastore.ignored_policies(endpoint))
    return Coverage(endpoint.labels, policies, ignored, late, cut_off)


_VERBS = {
    RuleAction.ALLOW: "allows",
    RuleAction.DENY: "denies",
    RuleAction.PASS: "passes",
    RuleAction.LOG: "logs",
}
_MEMBERS_SHOWN = 5


def protocol_name(number: int) -> str:
    """As Neutron's API takes it: a name, or else the number."""
    if number == protocols.ICMPV6:
        return "ipv6-icmp"
    return next((name for name, own in protocols.NUMBERS.items() if own == number), str(number))


def traffic_in_words(traffic: Traffic) -> str:
    """Such as "tcp 20-25"."""

    def numbers(span: range) -> str:
        return str(span[0]) if span[0] == span[-1] else f"{span[0]}-{span[-1]}"

    whole, ports, types, codes = traffic
    if len(whole) > 1:
        return "everything" if len(whole) == 256 else f"protocols {numbers(whole)}"
    name = protocol_name(whole[0]) if whole[0] else "0"
    parts = (
        f"{lead}{numbers(own)}"
        for lead, own in (("", ports), ("type ", types), ("code ", codes))
        if own
    )
    return " ".join([f"protocol {name}" if name.isdigit() else name, *parts])


def packet_in_words(packet: Packet) -> str:
    name = protocol_name(packet.protocol)
    ends = f"from {packet.source} to {packet.destination}"
    if packet.protocol in PINGS:
        return f"a ping {ends}"
    if packet.protocol in WITH_PORTS:
        return f"{name} {ends}, {f'port {packet.port}' if packet.port else 'any port'}"
    return f"protocol {name} {ends}"


def policy_rule_in_words(rule: PolicyRule) -> str:
    """Such as "denies TCP port 25 to outside 10.0.0.0/8"."""
    if rule.action is None:
        return "can't be read"
    words = [_VERBS[rule.action], *_stored_traffic(rule)]
    for preposition, field in (("from", "source"), ("to", "destination")):
        if peers := list(_peers(section(rule.stored, field))):
            words += [preposition, ", and ".join(peers)]
    if rule.action is RuleAction.PASS:
        words.append("on to the next tier")
    return " ".join(words)


def _stored_traffic(rule: PolicyRule) -> Iterator[str]:
    stored = rule.stored
    if rule.ip_version:
        yield f"IPv{rule.ip_version}"
    if rule.protocol is None:
        yield "traffic" if rule.ip_version or rule.not_protocol else "all traffic"
    else:
        yield _protocol(stored["protocol"])
    if rule.not_protocol is not None:
        yield f"other than {_protocol(stored['notProtocol'])}"
    for icmp, lead in ((rule.icmp, "type"), (rule.not_icmp, "other than type")):
        if icmp:
            yield f"{lead} {icmp.type}" + ("" if icmp.code is None else f" code {icmp.code}")
    for side, noun in (("destination", "port"), ("source", "source port")):
        for field, lead in (("ports", noun), ("notPorts", f"except {noun}")):
            if ports := strings(section(stored, side).get(field)):
                yield f"{lead} {_some(ports)}"


def _protocol(value: Any) -> str:
    return f"protocol {value}" if str(value).isdigit() else str(value)


def _peers(side: Json) -> Iterator[str]:
    if nets := side.get("nets"):
        yield _some(nets)
    if nets := side.get("notNets"):
        yield f"outside {_some(nets)}"
    for field, lead in (
        ("selector", "what matches"),
        ("notSelector", "what doesn't match"),
        ("namespaceSelector", "what is in the namespaces"),
    ):
        if selector := side.get(field):
            yield f"{lead} [{selector}]"


def _some(members: list[str]) -> str:
    return abridged(members, _MEMBERS_SHOWN, between=" or ", before_rest=" or ")
