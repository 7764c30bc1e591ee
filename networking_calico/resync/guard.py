"""The delete guard, which stops a resync against the wrong database or region before it writes.

The record of the last full resync is here too, because drift repair heeds a refusal in it.
"""

import dataclasses
import socket
from collections import Counter
from typing import NamedTuple

import sqlalchemy as sa

from networking_calico.db import tables
from networking_calico.db.database import Database
from networking_calico.db.tables import Now, resyncs
from networking_calico.etcd.errors import DeniedError
from networking_calico.mirror.object_type import Backends
from networking_calico.model.keys import Keyspace
from networking_calico.pairing.state import MarkerRow, Relation, read_both_sides, relate
from networking_calico.util.errors import Error

_MANY_KEYS = 50
_SOME_KEYS = 10
OFF = 100
# Part of a stored format: in calico_resyncs, an error that starts with this marks such a refusal.
_REFUSING_TO_DELETE = "refusing to delete"


class RefusedError(Error):
    """The guard refused. Running again won't help."""


@dataclasses.dataclass(frozen=True)
class Totals:
    """What a full resync is about to do."""

    owned: int = 0  # this cloud's keys in etcd
    stale: int = 0  # how many of those it would delete
    missing: int = 0  # keys that it would create
    groups: int = 0
    # By other region: how many of the policies that are missing here exist there.
    policies_elsewhere: Counter[str] = dataclasses.field(default_factory=Counter)


def refusal(totals: Totals, max_percent: int) -> RefusedError | None:
    if max_percent >= OFF:
        return None
    return too_many_deletes(totals, max_percent) or wrong_region(totals)


def too_many_deletes(totals: Totals, max_percent: int) -> RefusedError | None:
    if totals.stale >= _SOME_KEYS and totals.stale == totals.owned:
        limit = "all of them"
    elif totals.stale >= _MANY_KEYS and totals.stale * 100 > totals.owned * max_percent:
        limit = f"more than resync_max_delete_percent = {max_percent}"
    else:
        return None
    return RefusedError(
        f"{_REFUSING_TO_DELETE} {totals.stale} of the {totals.owned} keys that this cloud owns in "
        f"etcd ({limit}), so nothing is written. The likely cause is the wrong database in "
        "[database] connection, or the wrong region in [calico] openstack_region. If the "
        "deletes are right, run calico-resync --allow-mass-delete"
    )


def wrong_region(totals: Totals) -> RefusedError | None:
    """Detect a mistyped region: nothing is deleted, but most policies exist under another one."""
    [(region, count)] = totals.policies_elsewhere.most_common(1) or [("", 0)]
    if count * 2 <= totals.groups or totals.missing < _SOME_KEYS:
        return None
    return RefusedError(
        f"refusing to create {totals.missing} keys, because etcd has the policies of "
        f"{count} of this cloud's {totals.groups} security groups under region "
        f"{region!r}, so nothing is written. The likely cause is the wrong region in "
        "[calico] openstack_region, or the wrong database in [database] connection. "
        "If the region is right, run calico-resync --allow-mass-delete, which leaves "
        "that region's keys as they are"
    )


class LastResync(NamedTuple):
    finished_at: int
    host: str
    occasion: str  # startup, recovery or command
    changes: int
    error: str

    @property
    def refused_to_delete(self) -> bool:
        return self.error.startswith(_REFUSING_TO_DELETE)


def read_last_resync(database: Database, keyspace: Keyspace) -> LastResync | None:
    statement = sa.select(*(resyncs.c[name] for name in LastResync._fields))
    with database.snapshot() as snapshot:
        rows = snapshot.fetch(statement.where(resyncs.c.namespace == keyspace.namespace))
    return LastResync._make(rows[0]) if rows else None


def record_last_resync(
    database: Database, keyspace: Keyspace, occasion: str, changes: int, error: Error | None
) -> None:
    values = {
        "finished_at": Now(),
        "host": tables.storable(socket.gethostname())[:255],
        "occasion": occasion,
        "changes": changes,
        "error": tables.storable(str(error or "")),
    }
    own = resyncs.update().where(resyncs.c.namespace == keyspace.namespace)
    with database.autocommit() as connection, tables.unless_another_wins():
        if not connection.execute(own.values(**values)).rowcount:
            connection.execute(resyncs.insert().values(namespace=keyspace.namespace, **values))


def objection_to_leftovers(backends: Backends) -> str:
    """Why the keys with no region must not be deleted, or ``""`` if they may be.

    That our database has their objects proves nothing: it may be a copy of their owner's.
    """
    database, client = backends.database, backends.store.client
    no_region = Keyspace()
    try:
        state, [etcd] = read_both_sides(MarkerRow(database, no_region), [client], no_region)
    except DeniedError:
        return f"etcd's user may not read {no_region.election_key}"
    if etcd.leader:
        return f"another Neutron, on {etcd.leader}, leads the cloud with no region"
    if relate(state.point, etcd.point) in (Relation.DATABASE_BEHIND, Relation.UNRELATED):
        return "the cloud with no region is paired with another database"
    return ""
