"""The plan: what differs between the two sides, as a plain value. Made without I/O."""

import dataclasses
import datetime
import enum
import json
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from networking_calico.model import cluster, compare, resources
from networking_calico.model.compare import Difference
from networking_calico.model.endpoints import ALLOW_ALL_PROFILE
from networking_calico.model.keys import Keyspace, Place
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
    place: Place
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


@dataclasses.dataclass
class PhasePlan:
    """One phase's part of the plan."""

    changes: list[Change] = dataclasses.field(default_factory=list)
    correct: list[str] = dataclasses.field(default_factory=list)  # keys
    warnings: list[Notice] = dataclasses.field(default_factory=list)
    bugs: list[Notice] = dataclasses.field(default_factory=list)
    frozen: list[str] = dataclasses.field(default_factory=list)  # keys of objects that met a bug

    @property
    def etcd_items(self) -> int:
        changed = sum(change.old is not None for change in self.changes)
        return len(self.correct) + len(self.frozen) + changed

    @property
    def neutron_items(self) -> int:
        return len(self.correct) + sum(change.new is not None for change in self.changes)


def plan_objects(
    object_type: str,
    records: Mapping[str, object],
    stored: Mapping[str, Stored],
    translate: Translate,
    keyspace: Keyspace,
    now: datetime.datetime,
) -> PhasePlan:
    """Compare the objects of one type with the keys that were read for them.

    Every key in ``stored`` must be ours, and its object must have been looked for in Neutron.
    Resources are made one object at a time, so they are never all in memory.
    """
    plan = PhasePlan()
    unclaimed = dict(stored)
    problems: list[str] = []
    for object_id, record in records.items():
        try:
            compared = [
                (resource.place.key, _change(resource, stored.get(resource.place.key), now))
                for resource in translate(record, problems)
            ]
        except Exception:  # noqa: BLE001 - one object must not stop the others
            plan.bugs.append(Notice(object_type, object_id, traceback.format_exc()))
            compared = []
        for key, change in compared:
            unclaimed.pop(key, None)
            if change is None:
                plan.correct.append(key)
                continue
            plan.changes.append(change)
            if _lifts_port_security(change):
                problems.append("its port security is off, so its endpoint now allows all traffic")
        if problems:
            plan.warnings += (Notice(object_type, object_id, each) for each in problems)
            problems.clear()

    buggy = {bug.id for bug in plan.bugs}
    for key, old in unclaimed.items():
        if (place := keyspace.place_of(key)).owner in buggy:
            plan.frozen.append(key)
        else:
            plan.changes.append(Change(Action.DELETE, place, old, None))
    return plan


def plan_settings(
    places: list[Place], stored: Mapping[str, Stored], now: datetime.datetime
) -> PhasePlan:
    """Merge into the cluster settings. Every other field of theirs, metadata too, is kept."""
    plan = PhasePlan()
    for place in places:
        old = stored.get(place.key)
        document = resources.decode(old.value) if old else None
        spec = cluster.merged_spec(place.kind, resources.section(document, "spec"))
        merged = json.loads(resources.encode(Resource(place, spec), now, document))
        if metadata := resources.section(document, "metadata"):
            merged["metadata"] = {**metadata, "name": place.name}
        merged = {**(document or {}), **merged}

        differences = tuple(compare.field_differences("", document or {}, merged))
        new = json.dumps(merged).encode()
        if old is None:
            plan.changes.append(Change(Action.CREATE, place, None, new))
        elif differences:
            plan.changes.append(Change(Action.UPDATE, place, old, new, differences))
        else:
            plan.correct.append(place.key)
    return plan


def _change(resource: Resource, old: Stored | None, now: datetime.datetime) -> Change | None:
    if old is None:
        return Change(Action.CREATE, resource.place, None, resources.encode(resource, now))
    if not (differences := compare.differences(resource, old.value)):
        return None
    new = resources.encode(resource, now, resources.decode(old.value))
    return Change(Action.UPDATE, resource.place, old, new, tuple(differences))


def _lifts_port_security(change: Change) -> bool:
    return any(
        each.field == "spec.profiles" and each.new == [ALLOW_ALL_PROFILE]
        for each in change.differences
    )
