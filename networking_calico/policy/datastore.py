"""Calico's resources as Felix would index them: by address, and by the endpoint they select."""

import copy
import functools
import ipaddress
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from networking_calico.model import keys
from networking_calico.model.resources import Json, section
from networking_calico.policy import holders, parsing
from networking_calico.policy.holders import Endpoint, Holder
from networking_calico.policy.hosts import Hosts
from networking_calico.policy.packets import Packet
from networking_calico.policy.rules import Peers, Policy, Rule, Tier
from networking_calico.policy.truth import Truth, all_of, reason_of

# By key. None stands for a value that is no JSON object.
Documents = Mapping[str, Json | None]

_UNKNOWN_TIER = Tier("(unknown)")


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
        endpoints = (holders.endpoint_of(*each, profiles) for each in under(keys.ALL_ENDPOINTS))
        self.endpoints = tuple(filter(None, endpoints))
        self._sets = [
            holders.network_set_of(*each, profiles)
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

    def matches(self, rule: Rule, packet: Packet) -> Truth:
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
