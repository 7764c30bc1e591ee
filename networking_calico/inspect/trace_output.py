"""A trace as text and as JSON."""

from collections.abc import Iterator

from networking_calico.inspect.describe import (
    GroupRules,
    packet_in_words,
    policy_rule_in_words,
    protocol_name,
    rule_in_words,
)
from networking_calico.inspect.links import Link
from networking_calico.inspect.lookup import End, NoSingleEndError
from networking_calico.inspect.trace import Leg, Trace
from networking_calico.model import records
from networking_calico.model.resources import Json
from networking_calico.policy.evaluate import PacketVerdict, Stage, Step, Walk
from networking_calico.policy.hosts import IP_IN_IP
from networking_calico.policy.rules import INGRESS, Policy, RuleAction
from networking_calico.util.text import printable, some_of

_SAID = {
    PacketVerdict.PASSES: "passes",
    PacketVerdict.DROPPED: "DROPPED",
    PacketVerdict.UNKNOWN: "can't tell",
}


def as_text(trace: Trace) -> str:
    return "\n".join(map(printable, _lines(trace))) + "\n"


def as_json(trace: Trace) -> Json:
    packet = trace.packet
    return {
        "verdict": trace.verdict.value,
        "summary": _summary(trace),
        "from": _end_as_json(trace.source, trace),
        "to": _end_as_json(trace.destination, trace),
        "protocol": protocol_name(packet.protocol),
        "port": packet.port,
        "open_ports": trace.open_ports and [[each[0], each[-1]] for each in trace.open_ports],
        "legs": [_leg_as_json(leg, trace) for leg in trace.legs],
        "not_evaluated": list(trace.doubts),
        "notes": list(trace.notes),
    }


def refusal_as_text(error: NoSingleEndError) -> str:
    return printable(f"Nothing was traced: {error}.") + "\n"


def refusal_as_json(error: NoSingleEndError) -> Json:
    verdict = "ambiguous end" if error.candidates else "unknown end"
    return {"verdict": verdict, "summary": str(error), "candidates": error.candidates}


def _lines(trace: Trace) -> Iterator[str]:
    yield f"Trace of {packet_in_words(trace.packet)}"
    for lead, end in (("From", trace.source), ("To", trace.destination)):
        titles = [trace.chains[e].title if e in trace.chains else e for e in end.port_ids]
        place = f"port {some_of(titles)}" if titles else "taken to be outside the cloud"
        is_host = trace.verdict is PacketVerdict.PASSES and trace.reason and not titles
        yield f"  {lead} {end.address}: {'the compute host' if is_host else end.doubt or place}"
        for port_id, link in _broken(end, trace):
            yield f"    BROKEN  port {port_id}, {link.name}: {link.summary}"
            yield f"            Cure: {link.cure}"
    for leg in trace.legs:
        yield ""
        yield from _leg_lines(leg, trace)
    yield ""
    yield from (f"Note: {note}" for note in trace.notes)
    yield f"Verdict: {_summary(trace)}."
    yield from (f"  {doubt}" for doubt in trace.doubts)


def _leg_lines(leg: Leg, trace: Trace) -> Iterator[str]:
    walk, tier = leg.walk, None
    host = walk.endpoint.host
    if walk.direction == INGRESS and walk.packet != trace.packet:
        yield f"Floating IP {trace.packet.destination} becomes {walk.packet.destination} on {host}"
        yield ""
    place = f"{walk.direction.title()} of port {walk.endpoint.port_id} on {host}"
    yield f"{place}: {_SAID[walk.verdict]}"
    if walk.direction != INGRESS and walk.packet != trace.packet:
        yield f"  both are on this host, so it already sees {walk.packet.destination}"
    for step in walk.steps:
        if step.tier and step.tier != tier:
            tier = step.tier
            yield f"  tier {tier.name}"
        indent, said = "    " if step.tier else "  ", step_in_words(step, walk, trace.rules)
        yield f"{indent}perhaps {said} ({step.doubt})" if step.doubt else indent + said
    if leg.remedy:
        yield f"  {leg.remedy.advice}"
        if leg.remedy.command:
            yield f"    {leg.remedy.command}"


def _summary(trace: Trace) -> str:
    ends = (trace.source, trace.destination)
    if trace.verdict is PacketVerdict.UNKNOWN:
        if not trace.open_ports:
            return "can't tell"
        listed = (str(e[0]) if len(e) == 1 else f"{e[0]}-{e[-1]}" for e in trace.open_ports)
        others = "can't tell for some others" if trace.doubts else "all others are closed"
        return f"it depends on the port. These are open: {', '.join(listed)}; {others}"
    broken = {port_id for end in ends for port_id, _ in _broken(end, trace)}
    if trace.verdict is PacketVerdict.PASSES:
        if broken:
            return f"the policies in etcd let it pass, but port {some_of(broken)} is broken"
        if trace.reason:
            return f"it passes. {trace.reason}"
        return "it passes. Routing, and what runs inside a VM, are not checked"
    if trace.reason:
        return f"dropped: {trace.reason}"
    # A direction drops the packet only if each of its endpoints does.
    walks = [leg.walk for leg in trace.legs]
    may_pass = {each.direction for each in walks if each.verdict is not PacketVerdict.DROPPED}
    walk = next(each for each in walks if each.direction not in may_pass)
    reason = step_in_words(walk.steps[-1], walk, trace.rules)
    return f"dropped at the {walk.direction} of port {walk.endpoint.port_id}: {reason}"


def _broken(end: End, trace: Trace) -> list[tuple[str, Link]]:
    if end.doubt:
        return []  # It is no VM's, so it needs no endpoint.
    chains = (trace.chains[each] for each in end.port_ids if each in trace.chains)
    return [(chain.port_id, link) for chain in chains for link in chain.links if link.cure]


def _end_as_json(end: End, trace: Trace) -> Json:
    return {
        "what": end.what,
        "address": end.address,
        "ports": list(end.port_ids),
        "names": [chain.facts.name for each in end.port_ids if (chain := trace.chains.get(each))],
        "broken": [
            {"port": port_id, "link": link.name, "summary": link.summary, "cure": link.cure}
            for port_id, link in _broken(end, trace)
        ],
    }


def _leg_as_json(leg: Leg, trace: Trace) -> Json:
    walk, remedy = leg
    return {
        "direction": walk.direction,
        "port": walk.endpoint.port_id,
        "host": walk.endpoint.host,
        "destination": walk.packet.destination,
        "verdict": walk.verdict.value,
        "steps": [_step_as_json(step, walk, trace) for step in walk.steps],
        "advice": remedy.advice if remedy else None,
        "command": (remedy.command or None) if remedy else None,
    }


def _step_as_json(step: Step, walk: Walk, trace: Trace) -> Json:
    policy, origin = step.policy, neutron_rule(step, walk, trace.rules)
    group_id = policy.group_id if policy else ""
    return {
        "stage": step.stage.value,
        "tier": step.tier.name if step.tier else None,
        "policy": policy.title if policy else None,
        "group_id": group_id or None,
        "group_name": trace.rules.names.get(group_id),
        "rule": step.number or None,
        "rule_id": origin.id if origin else None,
        "action": step.action.value if step.action else None,
        "summary": step_in_words(step, walk, trace.rules),
        "doubt": step.doubt or None,
    }


def step_in_words(step: Step, walk: Walk, rules: GroupRules) -> str:
    if step.policy:
        group_id = step.policy.group_id
        title = rules.title(group_id) if group_id in rules.groups else step.policy.title
        return f"{title}: {_of_policy(step, step.policy, walk, rules)}"
    if step.stage is Stage.TUNNEL:
        tunnel = "IP-in-IP" if walk.packet.protocol == IP_IN_IP else "VXLAN"
        return f"Felix drops a VM's {tunnel} before any policy"
    if step.action is None:
        return "it may be allowed or dropped"
    if step.tier:
        if step.action is RuleAction.PASS:
            return f"no rule admits it, and tier {step.tier.name} passes it on"
        return f"no rule admits it, so tier {step.tier.name} drops it"
    reached = "every tier passed it on" if any(s.tier for s in walk.steps) else "no policy applies"
    if step.action is RuleAction.ALLOW:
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
        return f"rule {origin.id} {rule_in_words(origin, rules.names)}"
    found = f"{walk.direction} rule {step.number} {policy_rule_in_words(step.rule)}"
    is_stray = policy.group_id in rules.groups
    return f"{found} (it is in etcd, but Neutron has no such rule)" if is_stray else found
