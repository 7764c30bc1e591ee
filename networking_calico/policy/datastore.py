"""Calico's resources as Felix would index them: by address, and by the endpoint they select."""

import copy
import functools
import ipaddress
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from networking_calico.model import addresses, keys, protocols
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.resources import Json, section, strings
from networking_calico.policy import parsing
from networking_calico.policy.rules import (
    NO_PORT,
    Endpoint,
    Holder,
    Packet,
    Peers,
    Policy,
    PolicyRule,
    Tier,
    Truth,
    Unsure,
    all_of,
    endpoint_of,
    network_set_of,
    reason_of,
)

# By key. None stands for a value that is no JSON object.
Documents = dict[str, Json | None]

_UNKNOWN_TIER = Tier("(unknown)")


IP_IN_IP = 4
_VXLAN_PORT = 4789


class Selected(NamedTuple):
    """A policy that selects an endpoint, or with a doubt, one that may."""

    policy: Policy
    doubt: str


Tiers = tuple[tuple[Tier, tuple[Selected, ...]], ...]


class Datastore:
    """Keys of other kinds, such as staged policies, are ignored."""

    def __init__(self, documents: Documents) -> None:
        def under(*prefixes: str) -> Iterator[tuple[str, Json | None]]:
            return ((key, each) for key, each in documents.items() if key.startswith(prefixes))

        profiles = {
            key.removeprefix(keys.PROFILES): {
                label: str(value) for label, value in section(each, "spec", "labelsToApply").items()
            }
            for key, each in under(keys.PROFILES)
        }
        stored = [StoredEndpoint(*each) for each in under(keys.ALL_ENDPOINTS)]
        self.endpoint_keys = [each.key for each in stored]  # also those that Felix can't read
        self.endpoints = tuple(filter(None, (endpoint_of(e, profiles) for e in stored)))
        self._sets = [
            network_set_of(*each, profiles)
            for each in under(keys.GLOBAL_NETWORK_SETS, keys.ALL_NETWORK_SETS)
        ]
        self._tiers = {
            tier.name: tier for tier in (parsing.tier_of(*each) for each in under(keys.TIERS))
        }
        parse = parsing.PolicyParser()
        policies = (parse(*each) for each in under(keys.GLOBAL_POLICIES, keys.ALL_POLICIES))
        self.policies = sorted(policies, key=_place_of_policy)
        self.hosts = Hosts(documents)

        self.tiers_of = functools.cache(self._tiers_of)
        self.endpoints_at = functools.cache(self._endpoints_at)
        self.receivers_of = functools.cache(self._receivers_of)
        self._holders_of = functools.cache(self._find_holders)
        self._includes = functools.cache(self._find_whether_included)

    def with_policy(self, key: str, document: Json) -> "Datastore":
        """A copy with one more policy."""
        added = parsing.PolicyParser()(key, document)
        return self._with(sorted([added, *self.policies], key=_place_of_policy))

    def with_old_order(self) -> "Datastore":
        """A copy that breaks a tie between two policies as Felix did before v3.32."""
        return self._with(sorted(self.policies, key=_old_place_of_policy))

    def matches(self, rule: PolicyRule, packet: Packet) -> Truth:
        is_from = rule.source is None or self._includes(rule.source, packet.source)
        if is_from is False:
            return False
        is_to = rule.destination is None or self._includes(rule.destination, packet.destination)
        if is_to is False:
            return False
        return all_of((rule.matches_traffic(packet), is_from, is_to))

    def ignored_policies(self, endpoint: Endpoint) -> list[Policy]:
        """The invalid policies that may have been meant for the endpoint."""
        invalid = (each for each in self.policies if each.ignored_because)
        return [each for each in invalid if each.selects(endpoint) is not False]

    def _with(self, policies: list[Policy]) -> "Datastore":
        other = copy.copy(self)
        other.policies, other.tiers_of = policies, functools.cache(other._tiers_of)
        return other

    def _tiers_of(self, endpoint: Endpoint, direction: str) -> Tiers:
        """The tiers that have a policy for the endpoint, each with those policies, in order."""
        found = defaultdict(list)
        for policy in self.policies:
            if direction in policy.rules and (selects := policy.selects(endpoint)) is not False:
                name = policy.tier
                tier = self._tiers.get(name, Tier(name)) if name else _UNKNOWN_TIER
                found[tier].append(Selected(policy, reason_of(selects)))
        return tuple((tier, tuple(found[tier])) for tier in sorted(found, key=_place_of_tier))

    def _endpoints_at(self, address: str) -> tuple[Endpoint, ...]:
        """Those with the address as a fixed IP or an address pair."""
        return tuple(each for each in self._holders_of(address) if isinstance(each, Endpoint))

    def _receivers_of(self, address: str) -> tuple[tuple[Endpoint, str], ...]:
        """Each endpoint that may get a packet for the address, with the address that it sees."""
        floating = (each for each in self.endpoints if address in each.floating_ips)
        return (
            *((each, address) for each in self.endpoints_at(address)),
            *((each, each.floating_ips[address]) for each in floating),
        )

    def _find_holders(self, address: str) -> tuple[Holder, ...]:
        parsed = ipaddress.ip_address(address)
        return tuple(each for each in (*self.endpoints, *self._sets) if each.holds(parsed))

    def _find_whether_included(self, peers: Peers, address: str) -> Truth:
        return peers.include(ipaddress.ip_address(address), self._holders_of(address))


def _place_of_tier(tier: Tier) -> tuple[bool, bool, float, str]:
    # One whose place is unknown goes first, where it could change the most.
    is_known = not (tier.doubt or tier is _UNKNOWN_TIER)
    return is_known, not tier.has_resource, _last_if_none(tier.order), tier.name


def _place_of_policy(policy: Policy) -> tuple[float, str]:
    return _last_if_none(policy.order), f"{policy.name}/{policy.namespace}/{policy.kind}"


def _old_place_of_policy(policy: Policy) -> tuple[float, str]:
    return _last_if_none(policy.order), f"{policy.namespace}/{policy.name}".removeprefix("/")


def _last_if_none(order: float | None) -> float:
    return math.inf if order is None else order


def switch_for(packet: Packet) -> str:
    """The field of FelixConfiguration that lets a VM send this kind of tunnel."""
    return f"allow{'IPIP' if packet.protocol == IP_IN_IP else 'VXLAN'}PacketsFromWorkloads"


class Hosts:
    def __init__(self, documents: Mapping[str, Json | None]) -> None:
        def specs(prefix: str) -> dict[str, Json]:
            own = (key for key in documents if key.startswith(prefix))
            return {key.removeprefix(prefix): section(documents[key], "spec") for key in own}

        self._settings = specs(keys.FELIX_CONFIGURATIONS)
        self._host_endpoints = specs(keys.HOST_ENDPOINTS)
        self._nodes = specs(keys.NODES)
        self._gateways = {
            address
            for spec in specs(keys.ALL_ENDPOINTS).values()
            for address in _plain_addresses(spec.get("ipv4Gateway"), spec.get("ipv6Gateway"))
        }
        self.filters_on = functools.cache(self._filters_on)
        self.why_not_forwarded = functools.cache(self._why_not_forwarded)

    def drops_as_tunnel(self, host: str, packet: Packet) -> Truth:
        """Whether Felix drops a VM's packet as VXLAN or IP-in-IP, before any policy."""
        if packet.protocol not in (protocols.UDP, IP_IN_IP):
            return False
        common = self._settings.get("default", {})
        drops = _drops_as_tunnel(common, packet)
        own = self._settings.get(f"node.{host}")
        if own and _drops_as_tunnel(common | own, packet) != drops:
            return Unsure(f"the per-host FelixConfiguration node.{host} is not evaluated")
        return drops

    def _filters_on(self, host: str) -> tuple[str, ...]:
        """What else on the host may drop a packet that the VM's policies allow."""
        found = [
            f"the HostEndpoint {name} on {host} is not evaluated"
            for name, spec in self._host_endpoints.items()
            if spec.get("node") == host
        ]
        if self._settings.get(f"node.{host}", {}).get("interfacePrefix"):
            found.append(f"interfacePrefix of FelixConfiguration node.{host} is not evaluated")
        return tuple(found)

    def _why_not_forwarded(self, address: str, host: str) -> str:
        """Why an address that is no VM's isn't simply beyond the host; ``""`` if it is."""
        parsed = ipaddress.ip_address(address)
        is_special = parsed.is_multicast or parsed.is_unspecified or address == "255.255.255.255"
        if is_special or parsed.is_loopback or parsed.is_link_local:
            return f"{address} is not routed: a packet for the compute host itself is not evaluated"
        if address in self._gateways or address in _node_addresses(self._nodes.get(host, {})):
            return f"{address} is on the compute host itself, whose own packets are not evaluated"
        for name, spec in self._host_endpoints.items():
            if address in _plain_addresses(*strings(spec.get("expectedIPs"))):
                return f"{address} belongs to the HostEndpoint {name}, which is not evaluated"
        return ""


def _drops_as_tunnel(settings: Json, packet: Packet) -> Truth:
    if settings.get(switch_for(packet)) is True:
        return False
    if packet.protocol == IP_IN_IP:
        return True
    if packet.port is None:
        return NO_PORT
    return packet.port == (settings.get("vxlanPort") or _VXLAN_PORT)


def _node_addresses(spec: Json) -> Iterator[str]:
    bgp, listed = section(spec, "bgp"), spec.get("addresses")
    yield from _plain_addresses(bgp.get("ipv4Address"), bgp.get("ipv6Address"))
    if isinstance(listed, list):
        yield from _plain_addresses(*(section(each).get("address") for each in listed))


def _plain_addresses(*values: Any) -> Iterator[str]:
    """An interface's address may be written with its subnet's length."""
    return filter(None, (addresses.single(str(each).partition("/")[0]) for each in values))
