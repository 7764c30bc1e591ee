"""Read stored policies and tiers.

Felix drops a whole policy for one invalid part. Where it is known to, the policy is marked as
ignored. Any other part that can't be read makes the policy unsure, so that nothing is guessed.
"""

import functools
import re
from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

from networking_calico.model import addresses, keys, protocols
from networking_calico.model.resources import Json, section
from networking_calico.policy.rules import (
    DEFAULT_TIER,
    DIRECTIONS,
    PINGS,
    WITH_PORTS,
    Icmp,
    Peers,
    Policy,
    PolicyRule,
    Ports,
    RuleAction,
    Tier,
    Truth,
    Unsure,
    all_of,
)
from networking_calico.policy.selectors import BadSelectorError, HugeSelectorError, Selector

_PROTOCOLS = MappingProxyType(
    {
        name: protocols.NUMBERS[name.lower()]
        for name in ["TCP", "UDP", "ICMP", "ICMPv6", "SCTP", "UDPLite"]
    }
)
# The fields that are evaluated, or that have no bearing on a VM's packet.
_POLICY_FIELDS = frozenset(
    [
        "tier",
        "order",
        "selector",
        "types",
        "ingress",
        "egress",
        "applyOnForward",
        "performanceHints",
    ]
)
_RULE_FIELDS = frozenset(
    [
        "action",
        "ipVersion",
        "protocol",
        "notProtocol",
        "icmp",
        "notICMP",
        "source",
        "destination",
        "metadata",
    ]
)
_PEER_FIELDS = frozenset(["nets", "notNets", "selector", "notSelector", "namespaceSelector"])
_PORT_RANGE = re.compile(r"([0-9]{1,5})(?::([0-9]{1,5}))?")
_PORT_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)


class _UnreadableError(Exception):
    """What Felix makes of it is not known."""


class _InvalidError(Exception):
    """Felix is known to drop a policy for it."""


class PolicyParser:
    """Parses each selector once, however many rules repeat it."""

    def __init__(self) -> None:
        self._selector = functools.cache(Selector)

    def __call__(self, key: str, document: Json | None) -> Policy:
        if key.startswith(keys.GLOBAL_POLICIES):
            namespace, name = "", key.removeprefix(keys.GLOBAL_POLICIES)
        else:
            namespace, _, name = key.removeprefix(keys.ALL_POLICIES).partition("/")
        spec, selector = section(document, "spec"), self._selector("")
        known = _POLICY_FIELDS if namespace else _POLICY_FIELDS | {"namespaceSelector"}
        in_force, unreadable = [_only_known(spec, known, "its ")], list[str]()
        namespaces = None
        try:
            if not isinstance((document or {}).get("spec"), dict):
                raise _UnreadableError("it is no JSON object with a spec")
            try:
                selector = self._selector(_field(spec, "selector", str) or "")
                if text := not namespace and _field(spec, "namespaceSelector", str):
                    namespaces = self._selector(text.replace("global(", "all("))
            except HugeSelectorError as error:
                in_force.append(Unsure(str(error)))
            tier, order = _field(spec, "tier", str) or DEFAULT_TIER, _order(spec)
            rules = {each: self._rules(spec, each, namespace, unreadable) for each in DIRECTIONS}
            used = {direction: rules[direction] for direction in _directions(spec)}
        except (BadSelectorError, _InvalidError) as error:
            return Policy(name, namespace, None, None, selector, {}, ignored_because=str(error))
        except _UnreadableError as error:
            unsure = Unsure(f"it can't be read: {error}")
            anything = dict.fromkeys(DIRECTIONS, (PolicyRule({}, None, other_criteria=unsure),))
            return Policy(name, namespace, None, None, selector, anything, unsure, "", str(error))
        return Policy(
            *(name, namespace, tier, order, selector, used),
            is_in_force=all_of([*in_force, *map(Unsure, unreadable)]),
            unreadable="; ".join(unreadable),
            namespace_selector=namespaces,
            applies_on_forward=spec.get("applyOnForward") is True,
        )

    def _rules(
        self, spec: Json, direction: str, namespace: str, unreadable: list[str]
    ) -> tuple[PolicyRule, ...]:
        """A rule that can't be read is named in ``unreadable``: it may void the policy."""
        rules = []
        for number, stored in enumerate(_field(spec, direction, list) or (), 1):
            try:
                rules.append(self.rule(stored, namespace))
            except (BadSelectorError, _InvalidError) as error:
                raise _InvalidError(f"in {direction} rule {number}, {error}") from None
            except (HugeSelectorError, _UnreadableError) as error:
                unsure = Unsure(f"its {direction} rule {number} can't be read: {error}")
                unreadable.append(unsure.reason)
                rules.append(PolicyRule(section(stored), None, other_criteria=unsure))
        return tuple(rules)

    def rule(self, stored: Any, namespace: str) -> PolicyRule:
        if not isinstance(stored, dict):
            raise _UnreadableError("it is no JSON object")
        source = _field(stored, "source", dict) or {}
        destination = _field(stored, "destination", dict) or {}
        protocol = _protocol(stored, "protocol")
        if (version := _field(stored, "ipVersion", int)) not in (None, 4, 6):
            raise _InvalidError(f"{version} is no ipVersion")
        # First, because these void the policy whatever else is wrong with the rule.
        _, _, ports, not_ports = (
            _ports(side, name, protocol)
            for side in (source, destination)
            for name in ("ports", "notPorts")
        )
        known = (
            _only_known(stored, _RULE_FIELDS, "its "),
            _only_known(source, _PEER_FIELDS, "its source."),
            _only_known(destination, _PEER_FIELDS | {"ports", "notPorts"}, "its destination."),
        )
        return PolicyRule(
            stored,
            _action(stored.get("action"), RuleAction),
            version,
            protocol,
            _protocol(stored, "notProtocol"),
            _icmp(stored, "icmp", protocol),
            _icmp(stored, "notICMP", protocol),
            ports,
            not_ports,
            self._peers(source, namespace),
            self._peers(destination, namespace),
            all_of(known),
        )

    def _peers(self, side: Json, namespace: str) -> Peers | None:
        nets, not_nets = _nets(side, "nets"), _nets(side, "notNets")
        texts = [
            _field(side, name, str) for name in ("selector", "notSelector", "namespaceSelector")
        ]
        if not (nets or not_nets or any(texts)):
            return None
        selectors = (self._selector(text) if text else None for text in texts)
        return Peers(namespace, nets, not_nets, *selectors)


def tier_of(key: str, document: Json | None) -> Tier:
    name, spec = key.removeprefix(keys.TIERS), section(document, "spec")
    try:
        if document is None:
            raise _UnreadableError("it is no JSON object")
        action = _action(spec.get("defaultAction") or "Deny", (RuleAction.DENY, RuleAction.PASS))
        return Tier(name, _order(spec), action, has_resource=True)
    except _UnreadableError as error:
        return Tier(name, doubt=f"Tier {name} can't be read: {error}")


def _field(stored: Json, name: str, *types: type) -> Any:
    value = stored.get(name)
    # Not isinstance, to which True is an int.
    if value is not None and type(value) not in types:
        raise _UnreadableError(f"{name} has the wrong JSON type")
    return value


def _only_known(stored: Json, known: frozenset[str], prefix: str) -> Truth:
    others = [name for name, value in stored.items() if value and name not in known]
    return not others or Unsure(f"{prefix}{' and '.join(others)} is not evaluated")


def _order(spec: Json) -> float | None:
    order: float | None = _field(spec, "order", int, float)
    return order


def _directions(spec: Json) -> Iterable[str]:
    types = _field(spec, "types", list) or ["Ingress", "Egress"]
    if any(each not in ("Ingress", "Egress") for each in types):
        raise _UnreadableError("types may hold only Ingress and Egress")
    return [each.lower() for each in types]


def _action(value: Any, choices: Iterable[RuleAction]) -> RuleAction:
    for action in choices:
        if action.value == value:
            return action
    raise _UnreadableError(f"{value!r} is no action; give {' or '.join(e.value for e in choices)}")


def _protocol(rule: Json, name: str) -> int | None:
    if (value := _field(rule, name, int, str)) is None:
        return None
    number = int(value) if re.fullmatch("[0-9]{1,3}", str(value)) else _PROTOCOLS.get(value)
    if number is None or number > 255:
        raise _InvalidError(f"{value!r} is no protocol")
    if number == protocols.ANY:
        raise _InvalidError(f"{name} is 0")
    return number


def _icmp(rule: Json, name: str, protocol: int | None) -> Icmp | None:
    stored = _field(rule, name, dict) or {}
    icmp_type, code = _field(stored, "type", int), _field(stored, "code", int)
    if stored.keys() - {"type", "code"}:
        raise _UnreadableError(f"{name} may hold only a type and a code")
    if icmp_type is None and code is None:
        return None
    if icmp_type is None or not (0 <= icmp_type <= 254 and 0 <= (code or 0) <= 255):
        raise _InvalidError(f"{name} needs a type from 0 to 254, and any code from 0 to 255")
    if protocol not in PINGS:
        raise _UnreadableError(f"{name} needs the protocol ICMP or ICMPv6")
    return Icmp(icmp_type, code)


def _ports(side: Json, name: str, protocol: int | None) -> Ports | None:
    ranges, names = [], []
    for each in _field(side, name, list) or ():
        if found := _PORT_RANGE.fullmatch(str(each)):
            low, high = int(found[1]), int(found[2] or found[1])
            if not 1 <= low <= high <= 65535:
                raise _UnreadableError(f"{each!r} is no port or range of ports")
            ranges.append(range(low, high + 1))
        elif isinstance(each, str) and _PORT_NAME.fullmatch(each):
            names.append(each)
        else:
            raise _UnreadableError(f"{each!r} is no port")
    if ranges and protocol is None:
        raise _InvalidError(f"{name} needs a protocol")
    if (ranges or names) and protocol not in (None, *WITH_PORTS):
        raise _InvalidError(f"protocol {protocol} has no {name}")
    return Ports(tuple(ranges), tuple(names)) if ranges or names else None


def _nets(side: Json, name: str) -> tuple[addresses.Network, ...]:
    nets = []
    for text in _field(side, name, list) or ():
        # Python also takes a netmask in place of the length, and Felix doesn't.
        is_plain = isinstance(text, str) and "." not in text.partition("/")[2]
        if not (is_plain and (net := addresses.parse_prefix(text))):
            raise _UnreadableError(f"{text!r} is no net")
        nets.append(net)
    return tuple(nets)
