"""A packet, and the rules, policies and tiers that decide on it."""

import dataclasses
import enum
import functools
from collections.abc import Mapping
from typing import NamedTuple

from networking_calico.model import keys, protocols
from networking_calico.model.addresses import Network
from networking_calico.model.resources import Json
from networking_calico.policy.holders import (
    Address,
    Endpoint,
    Holder,
    Truth,
    Unsure,
    all_of,
    any_of,
    negated,
)
from networking_calico.policy.selectors import NAMESPACE_LABEL, Labels, Selector

WITH_PORTS = (protocols.TCP, protocols.UDP, protocols.SCTP)
PINGS = (protocols.ICMP, protocols.ICMPV6)


INGRESS, EGRESS = DIRECTIONS = ("ingress", "egress")
DEFAULT_TIER = "default"
NO_PORT = Unsure("it depends on the port: give --port")


class Packet(NamedTuple):
    """The addresses are canonical, and of one family. An ICMP packet is a ping."""

    source: str
    destination: str
    protocol: int
    port: int | None = None  # the destination's; None if it may be any

    @property
    def version(self) -> int:
        return 6 if ":" in self.source else 4

    @property
    def icmp_type(self) -> int:
        return 128 if self.protocol == protocols.ICMPV6 else 8


def packet_of(source: str, destination: str, protocol: int, port: int | None) -> Packet:
    """Either number for ICMP stands for the ICMP of the addresses' family."""
    if protocol in PINGS:
        protocol = protocols.ICMPV6 if ":" in source else protocols.ICMP
    return Packet(source, destination, protocol, port)


class RuleAction(str, enum.Enum):
    ALLOW = "Allow"
    DENY = "Deny"
    PASS = "Pass"
    LOG = "Log"


class Icmp(NamedTuple):
    type: int
    code: int | None

    def matches(self, packet: Packet) -> bool:
        return self.type == packet.icmp_type and self.code in (None, 0)


@dataclasses.dataclass(frozen=True)
class Ports:
    ranges: tuple[range, ...]
    names: tuple[str, ...] = ()

    def contain(self, port: int | None) -> Truth:
        if port is None:
            return any(each.start <= 1 and 65535 in each for each in self.ranges) or NO_PORT
        if any(port in each for each in self.ranges):
            return True
        return bool(self.names) and Unsure(f"the named port {self.names[0]!r} is not evaluated")


@dataclasses.dataclass(frozen=True, eq=False)
class Peers:
    """The addresses that a rule's ``source`` or ``destination`` matches."""

    namespace: str  # the policy's; "" for a global one
    nets: tuple[Network, ...] = ()
    not_nets: tuple[Network, ...] = ()
    selector: Selector | None = None
    not_selector: Selector | None = None
    namespace_selector: Selector | None = None

    def include(self, address: Address, holders: tuple[Holder, ...]) -> Truth:
        if self.nets and not any(address in net for net in self.nets):
            return False
        if self.not_nets and not self._is_outside_not_nets(address):
            return False
        if self.selector or self.namespace_selector or (self.not_selector and self.namespace):
            return any_of(holder.satisfies(self._picks) for holder in holders)
        if self.not_selector:
            return negated(any_of(each.satisfies(self.not_selector.matches) for each in holders))
        return True

    def _is_outside_not_nets(self, address: Address) -> bool:
        # Felix leaves a rule out of a family for which it lists no net, even a negated one.
        has_family = any(net.version == address.version for net in self.not_nets)
        return has_family and not any(address in net or not net.prefixlen for net in self.not_nets)

    def _picks(self, labels: Labels) -> bool:
        if self.namespace_selector:
            is_in_scope = self.namespace_selector.matches_namespace_of(labels)
        else:
            is_in_scope = self.namespace in ("", labels.get(NAMESPACE_LABEL))
        return (
            is_in_scope
            and (self.selector is None or self.selector.matches(labels))
            and not (self.not_selector and self.not_selector.matches(labels))
        )


@dataclasses.dataclass(frozen=True, eq=False)
class PolicyRule:
    """A criterion that is None matches everything."""

    stored: Json
    action: RuleAction | None  # None if it can't be read
    ip_version: int | None = None
    protocol: int | None = None
    not_protocol: int | None = None
    icmp: Icmp | None = None
    not_icmp: Icmp | None = None
    ports: Ports | None = None
    not_ports: Ports | None = None
    source: Peers | None = None
    destination: Peers | None = None
    other_criteria: Truth = True  # unsure if it has any that are not evaluated

    def matches_traffic(self, packet: Packet) -> Truth:
        """Every criterion but the two addresses."""
        if (
            self.protocol not in (None, packet.protocol)
            or self.not_protocol == packet.protocol
            or self.ip_version not in (None, packet.version)
            or (self.icmp and not self.icmp.matches(packet))
            or (self.not_icmp and self.not_icmp.matches(packet))
        ):
            return False
        is_in = self.ports is None or self.ports.contain(packet.port)
        is_out = self.not_ports is None or negated(self.not_ports.contain(packet.port))
        return all_of((is_in, is_out, self.other_criteria))


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    name: str
    namespace: str  # "" for a GlobalNetworkPolicy
    tier: str | None  # None if it can't be read
    order: float | None
    selector: Selector
    rules: Mapping[str, tuple[PolicyRule, ...]]  # for each direction in its ``types``
    is_in_force: Truth = True  # unsure if more than its selector decides that
    ignored_because: str = ""  # why Felix drops it

    @property
    def kind(self) -> str:
        return "NetworkPolicy" if self.namespace else "GlobalNetworkPolicy"

    @property
    def group_id(self) -> str:
        """The security group that it mirrors, or ``""`` for an operator's policy."""
        return keys.group_of_policy(self.name) if self.namespace.startswith("openstack") else ""

    @functools.cached_property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"

    def denies_too_late(self, *directions: str) -> bool:
        """Whether it has a Deny that comes after the security groups, so can't overrule them."""
        is_late = self.tier == DEFAULT_TIER and self.order is None
        rules = (rule for each in directions for rule in self.rules.get(each, ()))
        denies = any(rule.action is RuleAction.DENY for rule in rules)
        return denies and is_late and not self.group_id and keys.sorts_after_groups(self.name)

    def selects(self, endpoint: Endpoint) -> Truth:
        if self.namespace not in ("", endpoint.labels.get(NAMESPACE_LABEL)):
            return False
        return all_of((endpoint.satisfies(self.selector.matches), self.is_in_force))


class Tier(NamedTuple):
    name: str
    order: float | None = None
    default_action: RuleAction = RuleAction.DENY
    has_resource: bool = False
    doubt: str = ""  # set if its place or its default action is not known
