"""What has to be declared for a type of Neutron object to be mirrored."""

import dataclasses
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy.sql.expression import TableClause

from networking_calico.config.settings import Settings
from networking_calico.db.database import Database, IdRange, Ids, Query, Snapshot
from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace, Kind
from networking_calico.model.plan import Outcome, Sides, Target, Translate
from networking_calico.sources import relations
from networking_calico.sources.keystone import ProjectDirectory

Records = Mapping[str, Any]  # by ID; an object that doesn't exist is left out
# Given some IDs, finds the IDs that are related to each.
FindRelated = Callable[[Snapshot, Collection[str]], Mapping[str, set[str]]]
# What unexpected data raises. A database's own errors are none of these, and fail the whole read.
_BAD_ROW_ERRORS = (LookupError, ValueError, TypeError, AttributeError)


class Backends(NamedTuple):
    """The servers and settings that mirroring needs."""

    settings: Settings
    database: Database
    store: Store
    projects: ProjectDirectory
    inside_neutron: bool

    @property
    def keyspace(self) -> Keyspace:
        return self.settings.keyspace


class Readable(NamedTuple):
    records: Records
    faults: dict[str, str]  # a traceback for each object that exists, but has no record


class ForScan(NamedTuple):
    """How to translate a page of records without reading their keys."""

    translate: Translate
    undecided: Collection[str] = ()  # objects that only the reconciler can judge


@dataclasses.dataclass(frozen=True, eq=False)
class ObjectType:
    """One mirrored type. Never change ``name``, ``phase`` or ``target_kind``: they are public."""

    name: str  # in a warning
    phase: str  # in a resync's result
    target_kind: str  # in the table of pending work
    kinds: tuple[Kind, ...]  # of its resources, in the order of writing

    table: TableClause  # has one row for each object
    read: Callable[[Snapshot, Ids], Records]
    # The keys that an object may have now. The record is None if the object is gone.
    keys_of: Callable[[Keyspace, str, Any], Collection[str]]
    plan: Callable[[Backends, Sides], Outcome]
    for_scan: Callable[[Backends, Records], ForScan]

    # The tables that a record is read from, each with (target kind, ID column): a change to a row
    # makes that target pending.
    parts: Mapping[TableClause, tuple[str, str]]
    # Fan-outs: kinds of target that expand to many objects of this type, as "ports of network".
    fan_outs: Mapping[str, FindRelated] = dataclasses.field(default_factory=dict)
    # Objects of earlier types that must be in etcd before these records are written.
    needs: Callable[[Backends, Records], Iterable[Target]] = lambda _backends, _records: ()
    # Finds the projects whose pending revocations must be written before these objects may gain.
    neighbours: FindRelated = lambda _snapshot, _ids: {}
    # Only for a type whose resources have no bound on their size.
    estimate_sizes: Callable[[Snapshot, Collection[str]], Mapping[str, int]] | None = None
    # Whether the settings turn this type on. If not, a full resync still deletes its keys.
    is_in_use: Callable[[Settings], bool] = lambda _settings: True

    # A scan's page sizes in Neutron and etcd. In memory, an etcd page grows about tenfold.
    objects_per_page: int = 2500
    values_per_page: int = 1500

    def target(self, object_id: str) -> Target:
        return Target(self.target_kind, object_id)

    def read_each(self, snapshot: Snapshot, ids: Collection[str] | IdRange) -> Readable:
        """Like ``read``, but an object whose rows make no record fails alone."""
        try:
            return Readable(self.read(snapshot, ids), {})
        except _BAD_ROW_ERRORS:
            if not ids:
                raise
            reason = traceback.format_exc()
        listed = sorted(relations.existing(snapshot, self.table, ids))
        if len(listed) == 1 and set(listed) == ids:
            return Readable({}, {listed[0]: reason})
        # Rows whose object is gone may be at fault, so even a lone object is read again.
        middle = len(listed) // 2
        first, second = (
            self.read_each(snapshot, set(x)) for x in (listed[:middle], listed[middle:])
        )
        return Readable({**first.records, **second.records}, first.faults | second.faults)

    def __repr__(self) -> str:
        return self.name


def following(relation: Query) -> FindRelated:
    return lambda snapshot, ids: relations.members(snapshot, relation, ids)
