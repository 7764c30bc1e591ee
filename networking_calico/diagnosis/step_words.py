"""One step of a packet through an endpoint's policies, in words."""

from networking_calico.diagnosis import rule_words
from networking_calico.diagnosis.group_rules import GroupRules
from networking_calico.model import records
from networking_calico.policy import hosts, words
from networking_calico.policy.rules import Action, Policy
from networking_calico.policy.walk import Stage, Step, Walk


def in_words(step: Step, walk: Walk, rules: GroupRules) -> str:
    if step.policy:
        group_id = step.policy.group_id
        title = rules.title(group_id) if group_id in rules.groups else step.policy.title
        return f"{title}: {_of_policy(step, step.policy, walk, rules)}"
    if step.stage is Stage.TUNNEL:
        tunnel = "IP-in-IP" if walk.packet.protocol == hosts.IP_IN_IP else "VXLAN"
        return f"Felix drops a VM's {tunnel} before any policy"
    if step.action is None:
        return "it may be allowed or dropped"
    if step.tier:
        if step.action is Action.PASS:
            return f"no rule admits it, and tier {step.tier.name} passes it on"
        return f"no rule admits it, so tier {step.tier.name} drops it"
    reached = "every tier passed it on" if any(s.tier for s in walk.steps) else "no policy applies"
    if step.action is Action.ALLOW:
        return f"{reached}, and port security is off, so it is allowed"
    return f"{reached}, so it is dropped"


def neutron_rule(step: Step, walk: Walk, rules: GroupRules) -> records.Rule | None:
    if not (step.policy and step.rule):
        return None
    return rules.origin_of(step.policy.group_id, walk.direction, step.rule.stored)


def _of_policy(step: Step, policy: Policy, walk: Walk, rules: GroupRules) -> str:
    if step.rule is None:
        return "no rule decides"
    if origin := neutron_rule(step, walk, rules):
        return f"rule {origin.id} {rule_words.in_words(origin, rules.names)}"
    found = f"{walk.direction} rule {step.number} {words.of_rule(step.rule)}"
    is_stray = policy.group_id in rules.groups
    return f"{found} (it is in etcd, but Neutron has no such rule)" if is_stray else found
