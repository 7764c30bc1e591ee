"""What a stored value contributes to the traffic that security groups admit.

Security groups only allow. So each rule, address and membership is a *permission*: with fewer of
them less traffic passes, whatever the other values hold.
"""

import json
from collections.abc import Callable, Container
from typing import Any

from networking_calico.model import compare, labels, resources
from networking_calico.model.keys import Kind
from networking_calico.model.policies import REMOTE_SIDES
from networking_calico.model.resources import Json

Permission = tuple[str, ...]
_Keep = Callable[[Permission], bool]


def permissions(kind: Kind, value: bytes) -> set[Permission]:
    """Any bytes will do. What can't be understood permits nothing."""
    found: set[Permission] = set()

    def note(permission: Permission) -> bool:
        found.add(permission)
        return True

    if kind in _FILTERS:
        _FILTERS[kind](resources.decode(value) or {}, note)
    return found


def narrowed(kind: Kind, value: bytes, allowed: Container[Permission]) -> bytes:
    """One of our own values, without the permissions that are not in ``allowed``."""
    document = json.loads(value)
    return resources.as_bytes(_FILTERS[kind](document, allowed.__contains__))


def _filter_set(document: Json, keep: _Keep) -> Json:
    nets = [net for net in _list_in(document, "spec", "nets") if keep((str(net),))]
    return {**document, "spec": {"nets": nets}}


def _filter_policy(document: Json, keep: _Keep) -> Json:
    spec = dict(resources.section(document, "spec"))
    for direction in REMOTE_SIDES:
        rules = (each for each in _list_in(spec, direction) if isinstance(each, dict))
        kept = (_filter_rule(str(spec.get("selector")), direction, each, keep) for each in rules)
        spec[direction] = list(filter(None, kept))
    return {**document, "spec": spec}


def _filter_rule(selector: str, direction: str, rule: Json, keep: _Keep) -> Json | None:
    """Each address of a rule is a permission of its own, since an address group's come and go."""
    side = REMOTE_SIDES[direction]
    remote = resources.section(rule, side)
    rest = {name: value for name, value in remote.items() if name != "nets"}
    traffic = (selector, direction, compare.meaning(direction, {**rule, side: rest}))
    if not (nets := _list_in(remote, "nets")):
        return rule if keep(traffic) else None
    # A rule with an empty list of addresses would match all of them, so it has to go.
    kept = [net for net in nets if keep((*traffic, str(net)))]
    return {**rule, side: {**rest, "nets": kept}} if kept else None


def _filter_endpoint(document: Json, keep: _Keep) -> Json:
    kept = {
        field: [each for each in _list_in(document, "spec", field) if keep(_member(field, each))]
        for field in ("ipNetworks", "ipNATs", "profiles")
    }
    metadata = resources.section(document, "metadata")
    all_labels = resources.section(metadata, "labels")
    groups = {each for each in labels.groups_in(all_labels) if keep(("group", each))}
    if not kept["ipNetworks"]:
        # Calico takes an endpoint with no address for a deleted one. Cut it off instead.
        kept, groups = {"ipNetworks": _list_in(document, "spec", "ipNetworks")}, set()

    spec = dict(resources.section(document, "spec"))
    spec.pop("ipNATs", None)
    spec.pop("profiles", None)
    spec |= {field: members for field, members in kept.items() if members}
    spec["allowedIps"] = [ip for ip in _list_in(spec, "allowedIps") if ip in kept["ipNetworks"]]
    metadata = {**metadata, "labels": labels.with_only_groups(all_labels, groups)}
    return {**document, "metadata": metadata, "spec": spec}


def _member(field: str, member: object) -> Permission:
    return field, member if isinstance(member, str) else compare.meaning(field, member)


def _list_in(document: Json, *path: str) -> list[Any]:
    found = resources.section(document, *path[:-1]).get(path[-1])
    return found if isinstance(found, list) else []


_FILTERS: dict[Kind, Callable[[Json, _Keep], Json]] = {
    Kind.NETWORK_SET: _filter_set,
    Kind.POLICY: _filter_policy,
    Kind.ENDPOINT: _filter_endpoint,
}
