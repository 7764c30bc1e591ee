"""Calico's resources as Felix would index them: by address, and by the endpoint they select."""

import copy
import dataclasses
import functools
import ipaddress
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from networking_calico.model import keys
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.resources import Documents, Json, section
from networking_calico.policy import parsing
from networking_calico.policy.hosts import Hosts
from networking_calico.policy.rules import (
    DEFAULT_TIER,
    Endpoint,
    Holder,
    Packet,
    Peers,
    Policy,
    PolicyRule,
    Tier,
    Truth,
    all_of,
    endpoint_of,
    network_set_of,
    reason_of,
)

_UNKNOWN_TIER = Tier("(unknown)")

# That of the tier "default", once calicoctl has been used.
DEFAULT_TIERS_ORDER = 1_000_000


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

        self.profiles = profiles = {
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
        self.tiers = {
            tier.name: tier for tier in (parsing.tier_of(*each) for each in under(keys.TIERS))
        }
        parse = parsing.PolicyParser()
        policies = (parse(*each) for each in under(keys.GLOBAL_POLICIES, keys.ALL_POLICIES))
        self._take_policies(sorted(policies, key=_place_of_policy))
        self.hosts = Hosts(documents, self.policies)
        self.sets_picked_by = functools.cache(self._sets_picked_by)
        self._take_endpoints(self.endpoints)

    def with_endpoints(self, *endpoints: Endpoint) -> "Datastore":
        """A copy that has only these endpoints. It is quick to make."""
        other = copy.copy(self)
        other._take_endpoints(endpoints)
        return other

    def with_policy(self, key: str, document: Json) -> "Datastore":
        """A copy with one more policy."""
        added = parsing.PolicyParser()(key, document)
        return self._with(sorted([added, *self.policies], key=_place_of_policy))

    def with_old_order(self) -> "Datastore":
        """A copy that breaks a tie between two policies as Felix did before v3.32."""
        return self._with(sorted(self.policies, key=_old_place_of_policy))

    def with_tiers_from_names(self) -> "Datastore":
        """A copy in which a policy's tier is the start of its name, as for Felix v3.29 to v3.31."""

        def moved(policy: Policy) -> Policy:
            start, has_dot, _ = policy.name.partition(".")
            tier = start if has_dot and not policy.group_id else DEFAULT_TIER
            return policy if policy.tier in (None, tier) else dataclasses.replace(policy, tier=tier)

        return self._with(list(map(moved, self.policies)))

    def why_too_late(self, policy: Policy) -> str:
        """Why a policy comes after the security groups, and so can't overrule them; or ``""``."""
        if policy.group_id or not policy.tier:
            return ""
        if policy.tier == DEFAULT_TIER:
            is_late = policy.order is None and keys.sorts_after_groups(policy.name)
            return "it has no order" if is_late else ""
        own, default = (self.tiers.get(each, Tier(each)) for each in (policy.tier, DEFAULT_TIER))
        if own.order is None:
            return "" if own.doubt else f"its tier {own.name} has no order"
        limit = DEFAULT_TIERS_ORDER if default.order is None else default.order
        is_late = (own.order, own.name) > (limit, DEFAULT_TIER)
        return f"its tier {own.name} sorts after the tier default" if is_late else ""

    def rules_of(self, endpoint: Endpoint, direction: str) -> list[PolicyRule]:
        tiers = self.tiers_of(endpoint, direction)
        return [rule for _, own in tiers for each in own for rule in each.policy.rules[direction]]

    def matches(self, rule: PolicyRule, packet: Packet) -> Truth:
        is_from = rule.source is None or self.includes(rule.source, packet.source)
        if is_from is False:
            return False
        is_to = rule.destination is None or self.includes(rule.destination, packet.destination)
        if is_to is False:
            return False
        return all_of((rule.matches_traffic(packet), is_from, is_to))

    def ignored_policies(self, endpoint: Endpoint) -> list[Policy]:
        """The invalid policies that may have been meant for the endpoint."""
        invalid = (each for each in self.policies if each.ignored_because)
        return [each for each in invalid if each.selects(endpoint) is not False]

    def _with(self, policies: list[Policy]) -> "Datastore":
        other = copy.copy(self)
        other._take_policies(policies)
        return other

    def _take_policies(self, policies: list[Policy]) -> None:
        self.policies = policies
        # A cloud has thousands of security groups, and each selects by one label of its own.
        self._places_by_label: dict[str, list[int]] = defaultdict(list)
        for place, policy in enumerate(policies):
            self._places_by_label[policy.selector.only_label].append(place)
        self.tiers_of = functools.cache(self._tiers_of)

    def _take_endpoints(self, endpoints: tuple[Endpoint, ...]) -> None:
        self.endpoints = endpoints
        self.endpoints_at = functools.cache(self._endpoints_at)
        self.receivers_of = functools.cache(self._receivers_of)
        self.includes = functools.cache(self._includes)

    def _tiers_of(self, endpoint: Endpoint, direction: str) -> Tiers:
        """The tiers that have a policy for the endpoint, each with those policies, in order."""
        found, labels = defaultdict(list), {"", *endpoint.labels, *endpoint.inherited}
        places = (place for label in labels for place in self._places_by_label.get(label, ()))
        for policy in map(self.policies.__getitem__, sorted(places)):
            if direction in policy.rules and (selects := policy.selects(endpoint)) is not False:
                name = policy.tier
                tier = self.tiers.get(name, Tier(name)) if name else _UNKNOWN_TIER
                found[tier].append(Selected(policy, reason_of(selects)))
        return tuple((tier, tuple(found[tier])) for tier in sorted(found, key=_place_of_tier))

    def _endpoints_at(self, address: str) -> tuple[Endpoint, ...]:
        """Those with the address as a fixed IP or an address pair."""
        parsed = ipaddress.ip_address(address)
        return tuple(each for each in self.endpoints if each.holds(parsed))

    def _receivers_of(self, address: str) -> tuple[tuple[Endpoint, str], ...]:
        """Each endpoint that may get a packet for the address, with the address that it sees."""
        floating = (each for each in self.endpoints if address in each.floating_ips)
        return (
            *((each, address) for each in self.endpoints_at(address)),
            *((each, each.floating_ips[address]) for each in floating),
        )

    def _sets_picked_by(self, peers: Peers) -> list[Holder]:
        return [each for each in self._sets if peers.picks(each) is not False]

    def _includes(self, peers: Peers, address: str) -> Truth:
        parsed = ipaddress.ip_address(address)
        sets = (each for each in self.sets_picked_by(peers) if each.holds(parsed))
        return peers.include(parsed, (*self.endpoints_at(address), *sets))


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
