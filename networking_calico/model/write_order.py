"""Order writes so that no state on the way admits what Neutron never allowed.

Security groups only allow. So each rule, address and membership is a *permission*: with fewer of
them less traffic passes, whatever the other values hold. First every value loses the permissions
that it is to lose, and only then does any gain. So etcd admits a part of what it did at the start,
and from then on a part of what Neutron allows now.
"""

import enum
import itertools
import json
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from networking_calico.model import addresses, compare, labels, resources
from networking_calico.model.keys import Keyspace, Kind
from networking_calico.model.plan import Action, Change
from networking_calico.model.policies import REMOTE_SIDES
from networking_calico.model.resources import Json

Permission = tuple[str, ...]
_Keep = Callable[[Permission], bool]


_KINDS = tuple(Kind)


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


class WriteStage(enum.IntEnum):
    CLOSE = enum.auto()  # values that only lose
    MAKE_ROOM = enum.auto()  # deletions of subnets whose ranges other subnets are about to use
    PREPARE = enum.auto()  # subnets and new sets, which admit nothing by themselves
    SWITCH = enum.auto()  # values that lose and gain in one write
    OPEN = enum.auto()  # values that only gain, or neither
    TIDY = enum.auto()  # deletions of what nothing depends on any more


class WriteStep(NamedTuple):
    """Changes of one kind, in any order."""

    stage: WriteStage
    changes: list[Change]

    @property
    def closes(self) -> bool:
        """If so, and one of the changes is not written, then no later stage may be."""
        return self.stage in (WriteStage.CLOSE, WriteStage.MAKE_ROOM, WriteStage.SWITCH)


class WriteOrder:
    def __init__(self, changes: Iterable[Change], keyspace: Keyspace) -> None:
        self._staged: list[tuple[WriteStage, Change]] = []
        self.opening: list[Change] = []  # the changes that admit something new
        in_order = sorted(changes, key=lambda change: change.etcd_key.key)
        in_the_way = _subnets_in_the_way(in_order)
        for change in in_order:
            closes, opens = _effects(change, keyspace)
            is_in_the_way = change.etcd_key.key in in_the_way
            stage = WriteStage.MAKE_ROOM if is_in_the_way else _stage(change, closes, opens)
            self._staged.append((stage, change))
            if opens:
                self.opening.append(change)

    def steps(self, held: Container[str] = ()) -> list[WriteStep]:
        """The objects whose IDs are ``held`` only lose.

        A change that needs two writes is given as its first, a partial change.
        """
        mixed = [change for stage, change in self._staged if stage is WriteStage.SWITCH]
        free = [change for change in mixed if change.etcd_key.owner not in held]
        # A packet passes a firewall by one policy, so policies can all switch at once. Endpoints
        # and sets combine with them and with each other, so they can switch only alone.
        whole = [each for each in free if each.etcd_key.kind is Kind.POLICY] or free[:1]
        whole_keys = {change.etcd_key for change in whole}
        staged = [
            (WriteStage.CLOSE, _closing_half(c)) for c in mixed if c.etcd_key not in whole_keys
        ]
        staged += [(WriteStage.SWITCH, change) for change in whole]
        staged += [
            (stage, change)
            for stage, change in self._staged
            if stage is WriteStage.CLOSE
            or (stage is not WriteStage.SWITCH and change.etcd_key.owner not in held)
        ]
        return [
            WriteStep(stage, [change for _, change in alike])
            for (stage, _), alike in itertools.groupby(sorted(staged, key=_rank), _rank)
        ]


def _effects(change: Change, keyspace: Keyspace) -> tuple[bool, bool]:
    """Whether the change may close traffic, and whether it may open some."""
    kind, key = change.etcd_key.kind, change.etcd_key.key
    if change.old is None:
        # A set is missing only while no stored rule names it.
        return False, kind in (Kind.POLICY, Kind.ENDPOINT)
    if change.new is None:
        # A policy or a set goes after its last user. A key from before regions has a successor.
        return kind is Kind.ENDPOINT and keyspace.owns(key), False
    old, new = (permissions(kind, each) for each in (change.old.value, change.new))
    return not old <= new, not new <= old


def _subnets_in_the_way(changes: Iterable[Change]) -> set[str]:
    """The keys of subnets to delete that overlap one to write. A DHCP agent must not see both."""

    def range_of(value: bytes) -> addresses.Network | None:
        return addresses.parse_prefix(str(resources.section(resources.decode(value)).get("cidr")))

    subnets = [each for each in changes if each.etcd_key.kind is Kind.SUBNET]
    going = {
        each.etcd_key.key: range_of(each.old.value) for each in subnets if each.old and not each.new
    }
    coming = [range_of(each.new) for each in subnets if going and each.new]
    return {
        key
        for key, old in going.items()
        if old and any(new and new.version == old.version and old.overlaps(new) for new in coming)
    }


def _stage(change: Change, closes: bool, opens: bool) -> WriteStage:
    if closes:
        return WriteStage.SWITCH if opens else WriteStage.CLOSE
    if change.action is Action.DELETE:
        return WriteStage.TIDY
    is_needed_first = change.etcd_key.kind in (Kind.SUBNET, Kind.NETWORK_SET) and not opens
    return WriteStage.PREPARE if is_needed_first else WriteStage.OPEN


def is_cut_off_by_its_closing_half(change: Change) -> bool:
    """Whether an endpoint's old and new value share no address, or none of the new one's groups."""
    if not (change.etcd_key.kind is Kind.ENDPOINT and change.old and change.new):
        return False
    old, new = (permissions(Kind.ENDPOINT, each) for each in (change.old.value, change.new))
    wanted, kept = ({each[0] for each in own} for own in (new, old & new))
    admitting = {"group", "profiles"}
    return "ipNetworks" not in kept or bool(wanted & admitting and not kept & admitting)


def _closing_half(change: Change) -> Change:
    kind, old = change.etcd_key.kind, change.old.value if change.old else b""
    new = narrowed(kind, change.new or b"", permissions(kind, old))
    return change._replace(new=new, is_partial=True)


def _rank(staged: tuple[WriteStage, Change]) -> tuple[WriteStage, int]:
    """A kind is written after those that it depends on, and deleted before them."""
    stage, change = staged
    position = _KINDS.index(change.etcd_key.kind)
    return stage, -position if stage is WriteStage.TIDY else position
