"""A port's labels and the policies that select it, for ``explain``."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from networking_calico.policy import words
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.holders import Endpoint
from networking_calico.policy.rules import DEFAULT_TIER, DIRECTIONS, Action, Policy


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

    def _denials_after_groups(self, direction: str) -> Iterator[Policy]:
        is_after_a_group = False
        for tier, policy, _ in self.policies[direction]:
            is_after_a_group = is_after_a_group or bool(policy.group_id)
            denies = any(rule.action is Action.DENY for rule in policy.rules[direction])
            if is_after_a_group and denies and tier == DEFAULT_TIER and not policy.group_id:
                yield policy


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
