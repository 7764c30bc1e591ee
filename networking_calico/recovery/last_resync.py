"""The record of a region's last full resync, wherever that ran."""

import socket
from typing import NamedTuple

import sqlalchemy as sa

from networking_calico.db import tables
from networking_calico.db.database import Database
from networking_calico.db.tables import Now, resyncs
from networking_calico.errors import Error
from networking_calico.model.keys import Keyspace


class LastResync(NamedTuple):
    finished_at: int
    host: str
    occasion: str  # startup, recovery or command
    changes: int
    error: str


def read(database: Database, keyspace: Keyspace) -> LastResync | None:
    statement = sa.select(*(resyncs.c[name] for name in LastResync._fields))
    with database.snapshot() as snapshot:
        rows = snapshot.fetch(statement.where(resyncs.c.namespace == keyspace.namespace))
    return LastResync._make(rows[0]) if rows else None


def record(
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
