"""Order writes so that no state on the way admits what Neutron never allowed.

First every value loses what it is to lose, and only then does any gain. So etcd admits a part of
what it did at the start, and from then on a part of what Neutron allows now.
"""

import enum
import itertools
from collections.abc import Container, Iterable
from typing import NamedTuple

from networking_calico.model import access
from networking_calico.model.keys import Keyspace, Kind
from networking_calico.model.plan import Action, Change

_KINDS = tuple(Kind)


class Stage(enum.IntEnum):
    CLOSE = enum.auto()  # values that only lose
    PREPARE = enum.auto()  # subnets and new sets, which admit nothing by themselves
    SWITCH = enum.auto()  # values that lose and gain in one write
    OPEN = enum.auto()  # values that only gain, or neither
    TIDY = enum.auto()  # deletions of what nothing depends on any more


class Step(NamedTuple):
    """Changes of one kind, in any order."""

    stage: Stage
    changes: list[Change]

    @property
    def closes(self) -> bool:
        """If so, and one of the changes is not written, then no later stage may be."""
        return self.stage in (Stage.CLOSE, Stage.SWITCH)


class WriteOrder:
    def __init__(self, changes: Iterable[Change], keyspace: Keyspace) -> None:
        self._staged: list[tuple[Stage, Change]] = []
        self.opening: list[Change] = []  # the changes that admit something new
        for change in sorted(changes, key=lambda change: change.etcd_key.key):
            closes, opens = _effects(change, keyspace)
            self._staged.append((_stage(change, closes, opens), change))
            if opens:
                self.opening.append(change)

    def steps(self, held: Container[str] = ()) -> list[Step]:
        """The objects whose IDs are ``held`` only lose.

        A change that needs two writes is given as its first, a partial change.
        """
        mixed = [change for stage, change in self._staged if stage is Stage.SWITCH]
        free = [change for change in mixed if change.etcd_key.owner not in held]
        # A packet passes a firewall by one policy, so policies can all switch at once. Endpoints
        # and sets combine with them and with each other, so they can switch only alone.
        whole = [each for each in free if each.etcd_key.kind is Kind.POLICY] or free[:1]
        whole_keys = {change.etcd_key for change in whole}
        staged = [(Stage.CLOSE, _closing_half(c)) for c in mixed if c.etcd_key not in whole_keys]
        staged += [(Stage.SWITCH, change) for change in whole]
        staged += [
            (stage, change)
            for stage, change in self._staged
            if stage is Stage.CLOSE
            or (stage is not Stage.SWITCH and change.etcd_key.owner not in held)
        ]
        return [
            Step(stage, [change for _, change in alike])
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
    old, new = (access.permissions(kind, each) for each in (change.old.value, change.new))
    return not old <= new, not new <= old


def _stage(change: Change, closes: bool, opens: bool) -> Stage:
    if closes:
        return Stage.SWITCH if opens else Stage.CLOSE
    if change.action is Action.DELETE:
        return Stage.TIDY
    is_needed_first = change.etcd_key.kind in (Kind.SUBNET, Kind.NETWORK_SET) and not opens
    return Stage.PREPARE if is_needed_first else Stage.OPEN


def _closing_half(change: Change) -> Change:
    kind, old = change.etcd_key.kind, change.old.value if change.old else b""
    new = access.narrowed(kind, change.new or b"", access.permissions(kind, old))
    return change._replace(new=new, is_partial=True)


def _rank(staged: tuple[Stage, Change]) -> tuple[Stage, int]:
    """A kind is written after those that it depends on, and deleted before them."""
    stage, change = staged
    position = _KINDS.index(change.etcd_key.kind)
    return stage, -position if stage is Stage.TIDY else position
