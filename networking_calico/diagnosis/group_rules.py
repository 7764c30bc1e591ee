"""Tie the policies in etcd back to Neutron's security groups and their rules."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from networking_calico.model import compare
from networking_calico.model.policies import PolicyTranslator
from networking_calico.model.records import Rule, SecurityGroup
from networking_calico.model.resources import Json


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
