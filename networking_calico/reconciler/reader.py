"""Read both sides of a scope, so that Neutron's data is never older than etcd's.

A read that fails raises. It is never taken for an empty one.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from networking_calico import mirror
from networking_calico.mirror.object_type import Backends, ObjectType, Readable, Records
from networking_calico.model.notices import Code, Notice
from networking_calico.model.plan import Sides
from networking_calico.model.targets import KEY, Scope, Target
from networking_calico.reconciler.scope import object_of
from networking_calico.reconciler.stopwatch import ETCD_READ, NEUTRON_READ, Stopwatch

# Above this many keys, listing the few LiveMigrations is cheaper than asking for each port's.
_LIST_MIGRATIONS_ABOVE_KEYS = 64


class Reading(NamedTuple):
    """Neutron's and etcd's data for a scope. A stored key's object is gone if it has no record."""

    revision: int
    sides: Mapping[ObjectType, Sides]
    unreadable: tuple[Notice, ...]  # objects that are left out of ``sides``, with their keys
    lacking: Scope  # what the scope's resources depend on, and etcd doesn't have


def read(backends: Backends, scope: Scope, timed: Stopwatch) -> Reading:
    """Note etcd's revision, then read Neutron, and then etcd as of that revision."""
    keyspace, store = backends.keyspace, backends.store
    ids: dict[ObjectType, set[str]] = defaultdict(set)
    keys: dict[ObjectType, set[str]] = defaultdict(set)
    for target in scope:
        object_type, object_id = object_of(target, keyspace)
        ids[object_type] |= {object_id} - {""}
        if target.kind == KEY:
            keys[object_type].add(target.id)

    revision = store.revision()
    records = read_neutron(backends, ids, timed)

    sides, lacking, unreadable = {}, set(), list[Notice]()
    for object_type, (own, faults) in records.items():
        if faults:
            unreadable += (Notice(object_type.name, *each, Code.BUG) for each in faults.items())
            ids[object_type] -= faults.keys()
            keys[object_type] = {
                k for k in keys[object_type] if keyspace.parse(k).owner not in faults
            }
        wanted = keys[object_type].union(
            *(object_type.keys_of(keyspace, each, own.get(each)) for each in ids[object_type])
        )
        # Check that the dependencies exist in the same request, which saves a hook a round trip.
        needed = _keys_of_needs(backends, object_type, own, scope)
        with timed(object_type, ETCD_READ):
            to_get = _without_absent_migrations(backends, wanted, revision).union(needed)
            stored = store.get(to_get, revision, without_value=needed)
        lacking |= {target for key, target in needed.items() if not stored.pop(key, None)}
        sides[object_type] = Sides(own, stored, wanted)
    return Reading(revision, sides, tuple(unreadable), Scope(lacking))


def read_neutron(
    backends: Backends, ids: Mapping[ObjectType, Collection[str]], timed: Stopwatch
) -> dict[ObjectType, Readable]:
    """In one new transaction, which is closed before this returns."""
    found = {}
    with backends.database.snapshot() as snapshot:
        for object_type in mirror.TYPES_AND_SETTINGS:
            if object_type in ids:
                with timed(object_type, NEUTRON_READ):
                    found[object_type] = object_type.read_each(snapshot, ids[object_type])
    return found


def _keys_of_needs(
    backends: Backends, object_type: ObjectType, records: Records, scope: Scope
) -> dict[str, Target]:
    return {
        key: target
        for target in object_type.needs(backends, records)
        if target not in scope
        for key in mirror.TYPE_OF_TARGET[target.kind].keys_of(backends.keyspace, target.id, None)
    }


def _without_absent_migrations(backends: Backends, keys: set[str], revision: int) -> set[str]:
    prefix = backends.keyspace.migrations.prefix
    migrations = {key for key in keys if key.startswith(prefix)}
    if len(migrations) <= _LIST_MIGRATIONS_ABOVE_KEYS:
        return keys
    return keys - migrations.difference(backends.store.list_keys(prefix, revision))
