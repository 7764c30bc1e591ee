"""The plan: what differs between the two sides, as a plain value. Made without I/O."""

import dataclasses
import datetime
import enum
import json
import operator
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from networking_calico.model import cluster, compare, resources
from networking_calico.model.compare import Difference
from networking_calico.model.endpoints import ALLOW_ALL_PROFILE
from networking_calico.model.keys import EtcdKey, Keyspace, Kind
from networking_calico.model.resources import Resource, Stored

Translate = Callable[[Any, list[str]], list[Resource]]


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


class Notice(NamedTuple):
    """Something about a Neutron object that an operator should know."""

    object_type: str
    id: str
    reason: str

    def __str__(self) -> str:
        return f"{self.object_type.replace('_', ' ')} {self.id}: {self.reason}"


class SharedWarning(NamedTuple):
    """A cause that touches many ports. A warning for each would bury the other warnings."""

    reason: str
    first_port: str
    ports: int

    def as_notice(self) -> Notice:
        others = f" (and {self.ports - 1} more ports)" if self.ports > 1 else ""
        return Notice("port", self.first_port, self.reason + others)


class Counts(NamedTuple):
    """Keys found, resources that Neutron calls for, and how many of those need no write."""

    etcd_items: int = 0
    neutron_items: int = 0
    correct: int = 0

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(map(operator.add, self, other))


@dataclasses.dataclass(frozen=True)
class Plan:
    """What one phase of a scope needs."""

    changes: tuple[Change, ...] = ()
    correct: tuple[str, ...] = ()  # keys
    warnings: tuple[Notice, ...] = ()
    bugs: tuple[Notice, ...] = ()
    etcd_items: int = 0
    shared_warnings: tuple[SharedWarning, ...] = ()
    awaited_projects: frozenset[str] = frozenset()  # Keystone may answer for these later

    @property
    def counts(self) -> Counts:
        wanted = len(self.correct) + sum(change.new is not None for change in self.changes)
        return Counts(self.etcd_items, wanted, len(self.correct))


def plan_objects(
    object_type: str,
    records: Mapping[str, object],
    stored: Mapping[str, Stored],
    translate: Translate,
    keyspace: Keyspace,
    now: datetime.datetime,
) -> Plan:
    """Compare the objects of one type with the keys that were read for them.

    Every key in ``stored`` must be ours, and its object must have been looked for in Neutron.
    """
    changes, correct, bugs = [], [], []
    warnings: list[Notice] = []
    unclaimed = dict(stored)
    for object_id, record in records.items():
        problems: list[str] = []
        try:
            compared = [
                (resource.etcd_key.key, _change(resource, stored.get(resource.etcd_key.key), now))
                for resource in translate(record, problems)
            ]
        except Exception:  # noqa: BLE001 - one object must not stop the others
            bugs.append(Notice(object_type, object_id, traceback.format_exc()))
            compared = []
        for key, change in compared:
            unclaimed.pop(key, None)
            if change is None:
                correct.append(key)
                continue
            changes.append(change)
            if change.differences and _lifts_port_security(change):
                problems.append("its port security is off, so its endpoint now allows all traffic")
        if problems:
            warnings += (Notice(object_type, object_id, each) for each in problems)

    buggy = {bug.id for bug in bugs}
    for key, old in unclaimed.items():
        if (etcd_key := keyspace.parse(key)).owner not in buggy:
            changes.append(Change(Action.DELETE, etcd_key, old, None))
    return Plan(tuple(changes), tuple(correct), tuple(warnings), tuple(bugs), len(stored))


def plan_settings(
    etcd_keys: Iterable[EtcdKey], stored: Mapping[str, Stored], now: datetime.datetime
) -> Plan:
    """Merge into the cluster settings. Every other field of theirs, metadata too, is kept."""
    changes = []
    for etcd_key in etcd_keys:
        old = stored.get(etcd_key.key)
        document = resources.decode(old.value) if old else None
        spec = cluster.merged_spec(etcd_key.kind, resources.section(document, "spec"))
        merged = json.loads(resources.encode(Resource(etcd_key, spec), now, document))
        if metadata := resources.section(document, "metadata"):
            merged["metadata"] = {**metadata, "name": etcd_key.name}
        merged = {**(document or {}), **merged}

        differences = tuple(compare.field_differences("", document or {}, merged))
        new = json.dumps(merged).encode()
        if old is None:
            changes.append(Change(Action.CREATE, etcd_key, None, new))
        elif differences:
            changes.append(Change(Action.UPDATE, etcd_key, old, new, differences))
    return Plan(tuple(changes))


def in_steps(changes: Iterable[Change]) -> list[list[Change]]:
    """Writes by kind, then deletes by kind in the reverse order. A step ends before the next."""
    steps: dict[tuple[Kind, bool], list[Change]] = {
        **{(kind, False): [] for kind in Kind},
        **{(kind, True): [] for kind in reversed(Kind)},
    }
    for change in sorted(changes, key=lambda change: change.etcd_key.key):
        steps[change.etcd_key.kind, change.action is Action.DELETE].append(change)
    return [step for step in steps.values() if step]


def _change(resource: Resource, old: Stored | None, now: datetime.datetime) -> Change | None:
    if old is None:
        return Change(Action.CREATE, resource.etcd_key, None, resources.encode(resource, now))
    if not (differences := compare.differences(resource, old.value)):
        return None
    new = resources.encode(resource, now, resources.decode(old.value))
    return Change(Action.UPDATE, resource.etcd_key, old, new, tuple(differences))


def _lifts_port_security(change: Change) -> bool:
    return any(
        each.field == "spec.profiles" and each.new == [ALLOW_ALL_PROFILE]
        for each in change.differences
    )
