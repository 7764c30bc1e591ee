"""The database's side of the marker: one row for each region."""

import enum
import json
from typing import Any, NamedTuple

import sqlalchemy as sa

from networking_calico.db.database import Database
from networking_calico.db.tables import Now, markers, unless_another_wins
from networking_calico.model.keys import Keyspace
from networking_calico.model.pairs import Pair, Point

_STALE_SECONDS = 60


class Side(str, enum.Enum):
    """The side that has gone back."""

    NEITHER = ""
    ETCD = "etcd"
    DATABASE = "database"


class State(NamedTuple):
    """The row. docs/formats.rst describes each column."""

    unrepaired: Side = Side.NEITHER
    serial: int = 0
    revision: int = 0
    advanced_at: int = 0
    resets: int = 0
    noticed_at: int = 0
    claimed_until: int = 0
    lost_at: int = 0
    lost_revision: int = 0
    rewound_at: int = 0
    trusted_at: int = 0
    pair_id: str = ""
    pair_earlier: str = "{}"
    other_neutron: str = ""
    still_revision: int = 0
    worker_seen_at: int = 0
    last_rewind_at: int = 0
    checked_revision: int = 0
    checked_at: int = 0
    history_bytes: int = 0

    now: int = 0  # the database's clock as the row was read; 0 if there is no row
    is_format_2: bool = False  # a command may run before the table has been upgraded

    @property
    def point(self) -> Point:
        return Point(Pair(self.pair_id, json.loads(self.pair_earlier)), self.serial, self.revision)

    @property
    def has_live_worker(self) -> bool:
        """False when none of our workers has been able to reach both sides for a while."""
        seen_at = max(self.advanced_at, self.worker_seen_at)
        return bool(seen_at) and abs(self.now - seen_at) < _STALE_SECONDS

    @property
    def is_in_use(self) -> bool:
        """False if no driver of ours has ever run on this database, in this region."""
        return bool(self.serial or self.resets)

    @property
    def latest_rewind(self) -> int:
        return self.rewound_at or self.last_rewind_at


def pair_columns(pair: Pair) -> dict[str, str]:
    return {"pair_id": pair.id, "pair_earlier": json.dumps(pair.earlier)}


class MarkerRow:
    """Each write is one conditional statement, and returns whether its condition held."""

    def __init__(self, database: Database, keyspace: Keyspace) -> None:
        self._database = database
        self._namespace = keyspace.namespace
        self._is_ours = markers.c.namespace == keyspace.namespace
        self._has_table = False

    def read(self) -> State:
        self._has_table = self._has_table or self._database.has_tables([markers.name])
        if not self._has_table:
            return State()
        # Each format adds its columns at the end, so this reads any of them.
        statement = sa.select(Now(), sa.text(f"{markers.name}.*")).select_from(markers)
        with self._database.snapshot() as snapshot:
            rows = snapshot.fetch(statement.where(self._is_ours))
        if not rows:
            return State()
        now, *values = rows[0]
        found = dict(zip(markers.c.keys(), values, strict=False))
        del found["namespace"]
        found["unrepaired"] = Side(found["unrepaired"])
        return State(**found, now=now, is_format_2="pair_id" not in found)

    def insert(self) -> None:
        blank = {each.name: 0 for each in markers.c if each.server_default is None}
        values = blank | {"namespace": self._namespace, "unrepaired": Side.NEITHER.value}
        with self._database.autocommit() as connection, unless_another_wins():
            connection.execute(markers.insert().values(**values))

    def update(self, state: State, **values: Any) -> bool:
        """Only if nobody has advanced the row, recorded a reset or minted an ID since ``state``."""
        names = ("serial", "resets", "pair_id")
        return self.set(*(markers.c[name] == getattr(state, name) for name in names), **values)

    def set(self, *conditions: Any, **values: Any) -> bool:
        statement = markers.update().where(self._is_ours, *conditions).values(**values)
        with self._database.autocommit() as connection, unless_another_wins():
            return bool(connection.execute(statement).rowcount)
        return False
