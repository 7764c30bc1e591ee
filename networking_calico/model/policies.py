"""A security group's NetworkPolicy, and an address group's NetworkSet.

To Felix a criterion that is absent or empty matches everything, and one invalid rule voids the
whole policy. So a rule is either written exactly or left out.

Sets are written only with ``[calico] address_groups = networksets``. Felix puts a NetworkSet in one
IP set, whereas each address listed in a rule is an iptables rule.
"""

import functools
import json

from networking_calico.model import addresses, keys, labels, protocols
from networking_calico.model.keys import Keyspace
from networking_calico.model.records import AddressGroup, Rule, SecurityGroup
from networking_calico.model.resources import ENVELOPE_BYTES, Json, Resource

_IP_VERSIONS = {"IPv4": 4, "IPv6": 6}
REMOTE_SIDES = {"ingress": "source", "egress": "destination"}
_PROTOCOLS_WITH_PORTS = (protocols.TCP, protocols.UDP, protocols.SCTP)
# Warn above this. Each address is an iptables rule, and rewriting them delays the whole host.
_MANY_ADDRESSES = 2000


class _InexpressibleError(Exception):
    pass


class PolicyTranslator:
    """Translates security groups into policies of at most ``max_bytes``, if that is given."""

    def __init__(
        self, keyspace: Keyspace, max_bytes: int | None = None, *, uses_network_sets: bool = False
    ) -> None:
        self._uses_network_sets = uses_network_sets
        self._keyspace = keyspace
        self._max_bytes = max_bytes
        self._nets = functools.cache(_nets)

    def __call__(self, group: SecurityGroup, problems: list[str]) -> list[Resource]:
        """The group's policy. What can't be expressed is added to ``problems``."""
        if not group.stateful:
            problems.append("Calico has no stateless groups; it is enforced as stateful")
        rules = self._rules(group, problems)
        if self._max_bytes is not None:
            rules = _those_that_fit(rules, self._max_bytes - ENVELOPE_BYTES, problems)
        count = sum(
            len(made.get(REMOTE_SIDES[rule.direction], {}).get("nets", ()))
            for rule, made in rules
            if rule.remote_addresses
        )
        if count > _MANY_ADDRESSES:
            problems.append(
                f"its rules hold {count} addresses of address groups, which slows every change on "
                "the hosts of its ports; see [calico] address_groups"
            )

        spec: Json = {"selector": labels.group_selector(group.id), "ingress": [], "egress": []}
        for rule, translated in rules:
            spec[rule.direction].append(translated)
        return [Resource(self._keyspace.policy(group.id), spec, self._keyspace.namespace)]

    def size_of(self, group: SecurityGroup) -> int:
        """The bytes that the whole policy would take, with room for its envelope."""
        return ENVELOPE_BYTES + sum(_size(rule) for _, rule in self._rules(group, []))

    def inexpressible(self, group: SecurityGroup) -> set[str]:
        """The IDs of the rules that Calico can't express."""
        found = set()
        for rule in group.rules:
            try:
                self._rule(rule, [])
            except _InexpressibleError:
                found.add(rule.id)
        return found

    def _rules(self, group: SecurityGroup, problems: list[str]) -> list[tuple[Rule, Json]]:
        """Rules that name one address group share one list, so this is cheap at any size."""
        rules = []
        for rule in group.rules:
            try:
                if translated := self._rule(rule, problems):
                    rules.append((rule, translated))
            except _InexpressibleError as reason:
                problems.append(f"rule {rule.id} is left out: {reason}")
        return rules

    def _rule(self, rule: Rule, problems: list[str]) -> Json | None:
        """None for a rule that matches no traffic, such as one with an empty address group."""
        version = _IP_VERSIONS.get(rule.ethertype)
        if version is None or rule.direction not in REMOTE_SIDES:
            raise _InexpressibleError(f"Calico has no {rule.direction!r} {rule.ethertype!r} rules")
        translated: Json = {"action": "Allow", "ipVersion": version, **_traffic(rule, version)}
        if (remote := self._remote(rule, version, problems)) is None:
            return None
        if remote:
            translated.setdefault(REMOTE_SIDES[rule.direction], {}).update(remote)
        return translated

    def _remote(self, rule: Rule, version: int, problems: list[str]) -> Json | None:
        """The match criteria for the remote end. None if no address could match."""
        remote: Json = {}
        if rule.remote_group_id:
            remote["selector"] = labels.group_selector(rule.remote_group_id)
        if rule.remote_ip_prefix is not None:
            remote["nets"], _ = self._nets((rule.remote_ip_prefix,), version)
            if not remote["nets"] or rule.remote_addresses is not None:
                raise _InexpressibleError(f"{rule.remote_ip_prefix!r} is no usable remote prefix")
        if self._uses_network_sets and rule.remote_address_group_id:
            if remote:
                raise _InexpressibleError("Calico can't match a group and an address group at once")
            selector = f"has({labels.address_group_label(rule.remote_address_group_id)})"
            remote = {"selector": selector, "namespaceSelector": "all()"}
        elif rule.remote_addresses is not None:
            remote["nets"], unusable = self._nets(rule.remote_addresses, version)
            if unusable:
                problems.append(
                    f"rule {rule.id} leaves out {len(unusable)} of its address group's addresses, "
                    f"which Calico can't match, among them {unusable[0]!r}"
                )
            if not remote["nets"]:
                return None
        return remote


def _nets(texts: tuple[str, ...], version: int) -> tuple[list[str], list[str]]:
    """Split the texts of this IP version into valid prefixes and texts that Felix can't take."""
    parsed = {
        text: addresses.parse_prefix(text) for text in texts if (":" in text) == (version == 6)
    }
    return (
        sorted({str(prefix) for prefix in parsed.values() if prefix}),
        [text for text, prefix in parsed.items() if not prefix],
    )


def _traffic(rule: Rule, version: int) -> Json:
    """The criteria for the protocol, and for its ports or its ICMP type."""
    number = protocols.number_of(rule.protocol)
    if number is None:
        raise _InexpressibleError(f"protocol {rule.protocol!r} is unknown")
    low, high = rule.port_range_min, rule.port_range_max

    if number == protocols.ICMP or (number == protocols.ICMPV6 and version == 6):
        return {"protocol": "ICMP" if version == 4 else "ICMPv6", **_icmp(low, high)}
    if low is None and high is None:
        return {} if number == protocols.ANY else {"protocol": number}
    if number not in _PROTOCOLS_WITH_PORTS:
        raise _InexpressibleError(f"Calico can't match ports of protocol {rule.protocol!r}")
    if low is None or high is None or not 1 <= low <= high <= 65535:
        raise _InexpressibleError(f"{low} to {high} is no port range")
    return {"protocol": number, "destination": {"ports": [low if low == high else f"{low}:{high}"]}}


def _icmp(icmp_type: int | None, code: int | None) -> Json:
    if icmp_type is None and code is None:
        return {}
    if icmp_type is None:
        raise _InexpressibleError("Calico can't match an ICMP code without a type")
    if not 0 <= icmp_type <= 254:
        raise _InexpressibleError(f"Calico can't match ICMP type {icmp_type}")
    if code is None:
        return {"icmp": {"type": icmp_type}}
    if not 0 <= code <= 255:
        raise _InexpressibleError(f"Calico can't match ICMP code {code}")
    return {"icmp": {"type": icmp_type, "code": code}}


def _size(rule: Json) -> int:
    """The bytes of the rule's JSON and its comma. Addresses are measured without encoding them."""
    size, bare = 1, dict(rule)
    for side in REMOTE_SIDES.values():
        if nets := rule.get(side, {}).get("nets"):
            size += sum(map(len, nets)) + len('"",') * len(nets) - 1
            bare[side] = {**rule[side], "nets": []}
    return size + len(json.dumps(bare, separators=(",", ":")))


def _those_that_fit(
    rules: list[tuple[Rule, Json]], room: int, problems: list[str]
) -> list[tuple[Rule, Json]]:
    """Drop the largest rules first, which keeps the most."""
    sizes = [(_size(made), rule.id) for rule, made in rules]
    dropped = set()
    for size, rule_id in sorted(sizes):
        room -= size
        if room < 0:
            dropped.add(rule_id)
    if dropped:
        problems.append(
            f"its policy is too large for etcd, so {len(dropped)} of {len(rules)} rules are left "
            f"out, among them {min(dropped)}; split the group or raise etcd's --max-request-bytes"
        )
    return [(rule, made) for rule, made in rules if rule.id not in dropped]


def size_of_set(group: AddressGroup) -> int:
    """An upper bound on the NetworkSet's size in bytes."""
    return ENVELOPE_BYTES + sum(map(len, group.addresses)) + len('"/128",') * len(group.addresses)


def translate_address_group(
    keyspace: keys.Keyspace, max_bytes: int | None, group: AddressGroup, problems: list[str]
) -> list[Resource]:
    parsed = {text: addresses.parse_prefix(text) for text in group.addresses}
    if unusable := [text for text, prefix in parsed.items() if not prefix]:
        problems.append(
            f"{len(unusable)} of its addresses are left out, which Calico can't match, among them "
            f"{unusable[0]!r}"
        )
    nets = sorted({str(prefix) for prefix in parsed.values() if prefix})
    if max_bytes is not None and len(kept := _nets_that_fit(nets, max_bytes)) < len(nets):
        problems.append(
            f"its NetworkSet is too large for etcd, so {len(nets) - len(kept)} of {len(nets)} "
            "addresses are left out; split the group or raise etcd's --max-request-bytes"
        )
        nets = kept
    own_label = {labels.address_group_label(group.id): ""}
    return [
        Resource(keyspace.network_set(group.id), {"nets": nets}, keys.SETS_NAMESPACE, own_label)
    ]


def _nets_that_fit(nets: list[str], max_bytes: int) -> list[str]:
    room = max_bytes - ENVELOPE_BYTES
    return [net for net in nets if (room := room - len(net) - len('"",')) >= 0]
