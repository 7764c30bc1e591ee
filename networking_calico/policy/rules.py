"""Policies and their rules, and what those pick: endpoints and network sets.

Whether a rule matches may be unsure, so truth has three values.
"""

import dataclasses
import enum
import functools
import ipaddress
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from networking_calico.model import addresses, keys, protocols
from networking_calico.model.addresses import Network
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.resources import Json, section, strings
from networking_calico.policy.selectors import NAMESPACE_LABEL, Labels, Selector

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Unsure(NamedTuple):
    """It depends on something that is not evaluated."""

    reason: str


Truth = bool | Unsure


def all_of(truths: Iterable[Truth]) -> Truth:
    result: Truth = True
    for truth in truths:
        if truth is False:
            return False
        if result is True:
            result = truth
    return result


def any_of(truths: Iterable[Truth]) -> Truth:
    result: Truth = False
    for truth in truths:
        if truth is True:
            return True
        if result is False:
            result = truth
    return result


def negated(truth: Truth) -> Truth:
    return truth if isinstance(truth, Unsure) else not truth


def reason_of(truth: Truth) -> str:
    return truth.reason if isinstance(truth, Unsure) else ""


@dataclasses.dataclass(frozen=True, eq=False)
class Holder:
    """What a selector can pick: an endpoint, or a set of networks."""

    name: str
    labels: Labels
    stored_nets: Sequence[str]
    inherited: Labels  # from its profiles
    has_bad_label: bool

    @functools.cached_property
    def nets(self) -> tuple[Network, ...]:
        """Parsed only on demand: a set may have a million, and most sets play no part."""
        return tuple(filter(None, map(addresses.parse_prefix, self.stored_nets)))

    def holds(self, address: Address) -> bool:
        return any(address in net for net in self.nets)

    def satisfies(self, test: Callable[[Labels], bool]) -> Truth:
        result = test(self.labels)
        if self.inherited and result != test({**self.inherited, **self.labels}):
            return Unsure(f"the labels that a profile gives to {self.name} are not evaluated")
        if result and (self.has_bad_label or len(self.nets) < len(self.stored_nets)):
            return Unsure(f"{self.name} has a bad net or label, so Felix may ignore it")
        return result


@dataclasses.dataclass(frozen=True, eq=False)
class Endpoint(Holder):
    namespace: str
    host: str
    port_id: str
    profiles: tuple[str, ...]
    floating_ips: Mapping[str, str]  # the fixed IP of each
    own_addresses: tuple[str, ...]  # the fixed IPs, without the address pairs


def endpoint_of(stored: StoredEndpoint, profiles: Mapping[str, Labels]) -> Endpoint | None:
    """None for one that Felix can't read. ``profiles`` has the labels that each profile gives."""
    spec, nets = stored.spec, list(map(addresses.parse_prefix, stored.nets))
    if not (spec and all(nets) and stored.has_readable_labels):
        return None
    pairs = set(map(addresses.parse_prefix, strings(spec.get("allowedIps"))))
    own_profiles = tuple(strings(spec.get("profiles")))
    # Felix goes by the name. Other orchestrators' endpoints have names of other forms.
    host, _, port_id = stored.ids or (str(spec.get("node")), "", stored.name)
    return Endpoint(
        name=f"the endpoint of port {port_id}",
        labels=stored.labels,
        stored_nets=stored.nets,
        inherited={k: v for each in own_profiles for k, v in profiles.get(each, {}).items()},
        has_bad_label=False,
        namespace=stored.namespace,
        host=host,
        port_id=port_id,
        profiles=own_profiles,
        floating_ips=stored.floating_ips,
        own_addresses=tuple(str(net.network_address) for net in nets if net and net not in pairs),
    )


def network_set_of(key: str, document: Json | None, profiles: Mapping[str, Labels]) -> Holder:
    stored = section(document, "metadata", "labels")
    labels = {label: value for label, value in stored.items() if isinstance(value, str)}
    nets, has_bad_label = strings(section(document, "spec").get("nets")), len(labels) < len(stored)
    inherited: Labels = {}
    if key.startswith(keys.GLOBAL_NETWORK_SETS):
        name = f"GlobalNetworkSet {key.removeprefix(keys.GLOBAL_NETWORK_SETS)}"
    else:
        path = key.removeprefix(keys.ALL_NETWORK_SETS)
        name, namespace = f"NetworkSet {path}", path.partition("/")[0]
        labels[NAMESPACE_LABEL] = namespace
        inherited = profiles.get(f"kns.{namespace}", {})
    return Holder(name, labels, nets, inherited, has_bad_label)


WITH_PORTS = (protocols.TCP, protocols.UDP, protocols.SCTP)
PINGS = (protocols.ICMP, protocols.ICMPV6)


INGRESS, EGRESS = DIRECTIONS = ("ingress", "egress")
DEFAULT_TIER = "default"
NO_PORT = Unsure("it depends on the port: give --port")


class Packet(NamedTuple):
    """The addresses are canonical, and of one family."""

    source: str
    destination: str
    protocol: int
    port: int | None = None  # the destination's; None if it may be any
    icmp: tuple[int, int] | None = None  # the type and the code; None for a ping

    @property
    def version(self) -> int:
        return 6 if ":" in self.source else 4

    @property
    def icmp_type(self) -> int:
        if self.icmp:
            return self.icmp[0]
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
        return self.type == packet.icmp_type and self.code in (None, (packet.icmp or (0, 0))[1])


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
        if self._needs_a_holder:
            return any_of(map(self.picks, holders))
        return negated(any_of(map(self.picks, holders)))

    def picks(self, holder: Holder) -> Truth:
        """Whether the holder matters: its addresses are included, or else they are excluded."""
        if self._needs_a_holder:
            return holder.satisfies(self._picks)
        return self.not_selector is not None and holder.satisfies(self.not_selector.matches)

    def include_all(self, version: int) -> bool:
        is_narrowed = self.not_nets or self.selector or self.not_selector or self.namespace_selector
        return not is_narrowed and any(n.version == version and not n.prefixlen for n in self.nets)

    @property
    def _needs_a_holder(self) -> bool:
        return bool(
            self.selector or self.namespace_selector or (self.not_selector and self.namespace)
        )

    def _is_outside_not_nets(self, address: Address) -> bool:
        # Felix leaves a rule out of a family for which it lists no net, even a negated one.
        has_family = any(net.version == address.version for net in self.not_nets)
        return has_family and not any(address in net for net in self.not_nets)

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

    def peers(self, direction: str) -> tuple[Peers | None, Peers | None]:
        """Those for the policy's own endpoint, and those for the far end."""
        if direction == INGRESS:
            return self.destination, self.source
        return self.source, self.destination

    @property
    def is_for_all_traffic(self) -> bool:
        protocols_and_ports = (self.protocol, self.not_protocol, self.ports, self.not_ports)
        return not any(protocols_and_ports) and self.other_criteria is True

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
    unreadable: str = ""  # a part of which it is not known what Felix makes
    namespace_selector: Selector | None = None
    applies_on_forward: bool = False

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

    def denies(self, *directions: str) -> bool:
        rules = (rule for each in directions for rule in self.rules.get(each, ()))
        return any(rule.action is RuleAction.DENY for rule in rules)

    def selects(self, endpoint: Endpoint) -> Truth:
        if self.namespace not in ("", endpoint.labels.get(NAMESPACE_LABEL)):
            return False
        return all_of((endpoint.satisfies(self.matches), self.is_in_force))

    def matches(self, labels: Labels) -> bool:
        in_scope = not self.namespace_selector or self.namespace_selector.matches_namespace_of(
            labels
        )
        return in_scope and self.selector.matches(labels)


class Tier(NamedTuple):
    name: str
    order: float | None = None
    default_action: RuleAction = RuleAction.DENY
    has_resource: bool = False
    doubt: str = ""  # set if its place or its default action is not known
