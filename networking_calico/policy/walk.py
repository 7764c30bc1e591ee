"""One direction of one endpoint: its tiers, their policies, and then its profiles.

Where a step is unsure, the walk follows both branches. So it ends with every outcome that is
possible, and a doubt that can't change the outcome does no harm.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from networking_calico.model.endpoints import ALLOW_ALL_PROFILE
from networking_calico.policy.datastore import Datastore, Selected
from networking_calico.policy.holders import Endpoint
from networking_calico.policy.packets import Packet
from networking_calico.policy.rules import EGRESS, Action, Policy, Rule, Tier
from networking_calico.policy.truth import reason_of


class Verdict(str, enum.Enum):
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
    action: Action | None  # None at the end of a policy, and where the action is not known
    doubt: str = ""
    tier: Tier | None = None
    policy: Policy | None = None
    rule: Rule | None = None
    number: int = 0  # the rule's, from 1


class Walk(NamedTuple):
    endpoint: Endpoint
    direction: str
    packet: Packet  # as this endpoint's policies see it
    steps: Sequence[Step]
    verdict: Verdict

    @property
    def doubts(self) -> list[str]:
        """What leaves the verdict unknown."""
        if self.verdict is not Verdict.UNKNOWN:
            return []
        unsure = (step for step in self.steps if step.doubt and step.action is not Action.LOG)
        return [f"{s.policy.title}: {s.doubt}" if s.policy else s.doubt for s in unsure]


def walk(datastore: Datastore, endpoint: Endpoint, direction: str, packet: Packet) -> Walk:
    steps = _Walker(datastore, direction, packet).through(endpoint)
    return Walk(endpoint, direction, packet, steps, _verdict(steps))


def _verdict(steps: Sequence[Step]) -> Verdict:
    actions = {step.action for step in steps if step.stage is not Stage.END_OF_POLICY}
    if None in actions or (Action.ALLOW in actions and Action.DENY in actions):
        return Verdict.UNKNOWN
    return Verdict.PASSES if Action.ALLOW in actions else Verdict.DROPPED


class _Walker:
    """Collects each step that the packet may reach."""

    def __init__(self, datastore: Datastore, direction: str, packet: Packet) -> None:
        self._datastore = datastore
        self._direction = direction
        self._packet = packet
        self._steps: list[Step] = []

    def through(self, endpoint: Endpoint) -> list[Step]:
        if self._direction == EGRESS:
            drops = self._datastore.hosts.drops_as_tunnel(endpoint.host, self._packet)
            if drops is not False:
                self._steps.append(Step(Stage.TUNNEL, Action.DENY, reason_of(drops)))
            if drops is True:
                return self._steps
        for tier, policies in self._datastore.tiers_of(endpoint, self._direction):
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
            may_pass = may_pass or Action.PASS in actions
            if None in actions:
                may_be_undecided = True
            elif not doubt:
                return may_pass
            may_skip_tier = may_skip_tier and bool(doubt)
        if may_be_undecided:
            self._steps.append(Step(Stage.END_OF_TIER, tier.default_action, "", tier))
            may_pass = may_pass or tier.default_action is Action.PASS
        return may_pass or may_skip_tier

    def _actions_of(self, tier: Tier, policy: Policy, doubt: str) -> list[Action | None]:
        """What the policy may do, if it applies. None means that it may decide nothing."""
        actions: list[Action | None] = []
        for number, rule in enumerate(policy.rules[self._direction], 1):
            matches = self._datastore.matches(rule, self._packet)
            if matches is False:
                continue
            own_doubt = doubt if matches is True else reason_of(matches)
            self._steps.append(Step(Stage.RULE, rule.action, own_doubt, tier, policy, rule, number))
            actions.append(rule.action)
            if matches is True and rule.action is not Action.LOG:
                return actions
        self._steps.append(Step(Stage.END_OF_POLICY, None, doubt, tier, policy))
        return [*actions, None]


def _profiles(endpoint: Endpoint) -> Step:
    if not endpoint.profiles:
        return Step(Stage.PROFILE, Action.DENY)
    if endpoint.profiles[0] == ALLOW_ALL_PROFILE:
        return Step(Stage.PROFILE, Action.ALLOW)
    return Step(Stage.PROFILE, None, f"the profile {endpoint.profiles[0]} is not evaluated")
