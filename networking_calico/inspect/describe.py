"""Describe Neutron's rules in words, and tie the policies in etcd back to them."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from networking_calico.db.database import Snapshot
from networking_calico.mirror.groups import policy_translator
from networking_calico.mirror.object_type import Backends
from networking_calico.model import compare, protocols
from networking_calico.model.policies import PolicyTranslator
from networking_calico.model.records import Rule, SecurityGroup
from networking_calico.model.resources import Json
from networking_calico.policy import words
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.holders import Endpoint
from networking_calico.policy.rules import DIRECTIONS, Policy
from networking_calico.sources import objects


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


class Applied(NamedTuple):
    """A policy that selects the port, or with a doubt, one that may."""

    tier: str
    policy: Policy
    doubt: str


class Coverage(NamedTuple):
    labels: Mapping[str, str]
    policies: Mapping[str, tuple[Applied, ...]]  # for each direction, in Felix's order
    ignored: tuple[Policy, ...]  # by Felix, as invalid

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
                yield from (f"    {words.of_rule(rule)}" for rule in policy.rules[direction])

    def warnings(self) -> Iterator[str]:
        for policy in self.ignored:
            yield f"Felix ignores {policy.title}: {policy.ignored_because}"
        late = (each for direction in DIRECTIONS for each in self._denials_after_groups(direction))
        for policy in dict.fromkeys(late):
            yield (
                f"{policy.title} has a Deny and no order, so it comes after the security groups, "
                "and doesn't stop what they allow"
            )

    def _denials_after_groups(self, direction: str) -> list[Policy]:
        policies = [each.policy for each in self.policies[direction]]
        has_groups = any(each.group_id for each in policies)
        return [each for each in policies if has_groups and each.denies_too_late(direction)]


def coverage_of(endpoint: Endpoint, datastore: Datastore) -> Coverage:
    policies = {
        direction: tuple(
            Applied(tier.name, *each)
            for tier, selected in datastore.tiers_of(endpoint, direction)
            for each in selected
        )
        for direction in DIRECTIONS
    }
    return Coverage(endpoint.labels, policies, tuple(datastore.ignored_policies(endpoint)))
