"""Packets, and an operator's rules, in words."""

from collections.abc import Iterator
from typing import Any

from networking_calico.model import protocols
from networking_calico.model.resources import Json, section, strings
from networking_calico.policy.rules import PINGS, WITH_PORTS, Packet, PolicyRule, RuleAction
from networking_calico.util.text import abridged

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


def of_packet(packet: Packet) -> str:
    name = protocol_name(packet.protocol)
    ends = f"from {packet.source} to {packet.destination}"
    if packet.protocol in PINGS:
        return f"a ping {ends}"
    if packet.protocol in WITH_PORTS:
        return f"{name} {ends}, {f'port {packet.port}' if packet.port else 'any port'}"
    return f"protocol {name} {ends}"


def of_rule(rule: PolicyRule) -> str:
    """Such as "denies TCP port 25 to outside 10.0.0.0/8"."""
    if rule.action is None:
        return "can't be read"
    words = [_VERBS[rule.action], *_traffic(rule)]
    for preposition, field in (("from", "source"), ("to", "destination")):
        if peers := list(_peers(section(rule.stored, field))):
            words += [preposition, ", and ".join(peers)]
    if rule.action is RuleAction.PASS:
        words.append("on to the next tier")
    return " ".join(words)


def _traffic(rule: PolicyRule) -> Iterator[str]:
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
