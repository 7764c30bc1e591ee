"""The reconciler's plain values: where to look, what differs there, and what to warn of."""

import dataclasses
import datetime
import enum
import operator
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from networking_calico.model import compare, resources
from networking_calico.model.compare import Difference
from networking_calico.model.keys import EtcdKey, Keyspace
from networking_calico.model.resources import Creation, Resource, Stored
from networking_calico.util.errors import Error

# An endpoint's key begins with its host, so a port's ID alone doesn't find its old keys. A target
# of this kind names a key, and brings that key's object into scope too.
KEY = "key"


Translate = Callable[[Any, list[str]], list[Resource]]


class Target(NamedTuple):
    """One thing to look at. Its kind is stored with pending work, and appears in log lines."""

    kind: str
    id: str

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


Scope = frozenset[Target]


def scope_of(kind: str, ids: Iterable[str]) -> Scope:
    return frozenset(Target(kind, each) for each in ids)


def ids_in(scope: Iterable[Target], kind: str) -> set[str]:
    return {target.id for target in scope if target.kind == kind}


class Code(enum.Enum):
    """The kind of notice. Code branches on this, never on the text of the reason."""

    WARNING = enum.auto()
    SHARED_CAUSE = enum.auto()  # one warning stands for many ports
    UNKNOWN_OBJECT = enum.auto()  # neither side knows what an operator has named
    BUG = enum.auto()  # the reason is a traceback, and the object keeps its keys
    UNSETTLED = enum.auto()  # a key was still changing after the last round


class Notice(NamedTuple):
    object_type: str
    id: str
    reason: str
    code: Code = Code.WARNING
    others: int = 0  # how many more ports share the cause

    @property
    def full_reason(self) -> str:
        return f"{self.reason} (and {self.others} more ports)" if self.others else self.reason

    def __str__(self) -> str:
        return f"{self.object_type.replace('_', ' ')} {self.id}: {self.full_reason}"


class Action(str, enum.Enum):
    """What a change does to its key."""

    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"


class Change(NamedTuple):
    """One conditional write."""

    action: Action
    etcd_key: EtcdKey
    old: Stored | None
    new: bytes | None
    differences: tuple[Difference, ...] = ()
    is_partial: bool = False  # it only takes away, and a second write is to add what is new


class Counts(NamedTuple):
    """Keys found, resources that Neutron calls for, and how many of those need no write."""

    etcd_items: int = 0
    neutron_items: int = 0
    correct: int = 0

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(map(operator.add, self, other))


class Sides(NamedTuple):
    """Neutron's and etcd's data for one type. A stored key's object is gone if it has no record."""

    records: Mapping[str, Any]  # by ID
    stored: Mapping[str, Stored]  # by key
    keys: Collection[str] = ()  # that were looked for, whether or not they exist


class Miss(enum.Enum):
    """Why a change was not written."""

    LOST_RACE = enum.auto()  # another writer got to the key first
    FAILED = enum.auto()  # etcd answered with the outcome's error
    NOT_SENT = enum.auto()  # the work had stopped by then


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What was found and done in one scope.

    Once the changes are written, each target that is in neither ``retry`` nor ``held`` is right.
    """

    # By the name of the object type, as first read. Empty if that read failed.
    counts: Mapping[str, Counts] = dataclasses.field(default_factory=dict)
    correct: tuple[str, ...] = ()  # the keys that needed no write
    changes: tuple[Change, ...] = ()  # written; or, in a preview, to be written
    missed: tuple[tuple[Change, Miss], ...] = ()
    notices: tuple[Notice, ...] = ()
    retry: Mapping[Target, str] = dataclasses.field(default_factory=dict)  # with the reason
    held: Scope = frozenset()  # has lost what it is to lose, but may not gain yet
    error: Error | None = None  # what stopped the work

    def followed_by(self, later: "Outcome") -> "Outcome":
        """Merge in the outcome of a later round over some of the same objects."""
        said = {notice.reason for notice in self.notices if notice.code is Code.SHARED_CAUSE}
        news = (notice for notice in later.notices if notice.reason not in said)
        return Outcome(
            counts=self.counts or later.counts,
            correct=self.correct if self.counts else later.correct,
            changes=self.changes + later.changes,
            missed=self.missed + later.missed,
            notices=tuple(dict.fromkeys([*self.notices, *news])),
            retry={**self.retry, **later.retry},
            held=self.held | later.held,
            error=later.error,
        )


def plan_objects(
    object_type: str, sides: Sides, translate: Translate, keyspace: Keyspace
) -> Outcome:
    """Compare the objects of one type with the keys that were read for them."""
    creation = Creation(datetime.datetime.now(datetime.timezone.utc))
    changes, correct, buggy = [], [], set()
    notices: list[Notice] = []
    unmatched = dict(sides.stored)
    for object_id, record in sides.records.items():
        problems: list[str] = []
        try:
            compared = [
                (each.etcd_key.key, _change(each, sides.stored.get(each.etcd_key.key), creation))
                for each in translate(record, problems)
            ]
        except Exception:  # noqa: BLE001 - one object must not stop the others
            notices.append(Notice(object_type, object_id, traceback.format_exc(), Code.BUG))
            buggy.add(object_id)
            continue
        for key, change in compared:
            unmatched.pop(key, None)
            if change is None:
                correct.append(key)
            else:
                changes.append(change)
        if problems:
            notices += (Notice(object_type, object_id, each) for each in problems)

    for key, old in unmatched.items():
        if (etcd_key := keyspace.parse(key)).owner not in buggy:
            changes.append(Change(Action.DELETE, etcd_key, old, None))
    wanted = len(correct) + sum(change.new is not None for change in changes)
    counts = {object_type: Counts(len(sides.stored), wanted, len(correct))}
    return Outcome(counts, tuple(correct), tuple(changes), notices=tuple(notices))


def _change(resource: Resource, old: Stored | None, creation: Creation) -> Change | None:
    if old is None:
        return Change(Action.CREATE, resource.etcd_key, None, resources.encode(resource, creation))
    if not (differences := compare.differences(resource, old.value)):
        return None
    new = resources.encode(resource, creation, resources.decode(old.value))
    return Change(Action.UPDATE, resource.etcd_key, old, new, tuple(differences))
