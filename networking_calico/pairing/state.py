"""The two sides of a pair: what the database and etcd each hold, and how their histories relate.

A database and the etcd that it mirrors into are a *pair*. Both store the same random ID, and a
counter, the *marker*, which is advanced first in etcd and then in the database. So:

- if the counts are equal, or etcd's is one ahead, the sides are in step;
- if etcd's is lower, etcd has been wiped or restored;
- if etcd's is higher still, the database is old. It is a restore or a copy, and only watching etcd
  can tell which: see ``verdicts.py``.

The ID changes whenever a database adopts an etcd that is out of step, so two histories that have
forked never look alike, whatever their counts. Releases that store "format 2", as docs/formats.rst
calls it, have the marker but no ID, and their servers may still run during an upgrade.
"""

import contextlib
import enum
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from networking_calico.db.database import Database
from networking_calico.db.tables import IsReadOnly, Now, is_due, markers, unless_another_wins
from networking_calico.etcd import wire
from networking_calico.etcd.client import Client
from networking_calico.model import resources
from networking_calico.model.keys import Keyspace
from networking_calico.model.resources import Stored
from networking_calico.util import threads
from networking_calico.util.errors import Error, UnavailableError

# As many as fit in their column. An etcd whose ID is older than these looks like another cloud's.
_MOST_EARLIER_IDS = 40


# A worker that has not been heard from for this long counts as down.
_STALE_SECONDS = 60
# How long the marker may have gone on moving without a server, for that to be a failover.
_FAILOVER_SECONDS = 60
# One server leases the recovery resync for this long, and renews the lease while it runs.
RECOVERY_LEASE_SECONDS = 60


_MARKER = re.compile(rb"(\d{1,18}) (\d{1,18})")
_TRIES = 3

READ_ONLY = "Neutron's database is read-only; check that [database] connection names the primary"


class PairId(NamedTuple):
    """A pair's present ID, with those that it had before."""

    id: str = ""  # "" before format 3, or before the first advance
    earlier: Mapping[str, int] = {}  # each earlier ID, oldest first, and its highest possible count
    host: str = ""  # where the ID was written into etcd

    @property
    def all_ids(self) -> set[str]:
        return {self.id, *self.earlier} - {""}

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def decode(cls, value: bytes) -> "PairId":
        """A malformed value gives the empty ID."""
        match resources.decode(value):
            case {"id": str(pair_id), "earlier": dict(earlier), "host": str(host)}:
                counts = {each: n for each, n in earlier.items() if isinstance(n, int)}
                return cls(pair_id, counts, host)
        return cls()


class Point(NamedTuple):
    """Where one side stands in the pair's history."""

    pair: PairId
    serial: int  # the marker's count
    # The revision at which etcd stored that count. In the database it is 0 from when a new ID is
    # made until etcd has been given that ID.
    revision: int


class Relation(enum.Enum):
    IN_STEP = enum.auto()
    ETCD_BEHIND = enum.auto()  # it holds nothing, or an earlier point of the database's history
    DATABASE_BEHIND = enum.auto()  # etcd has a later point, or a history that has forked from ours
    UNRELATED = enum.auto()


def relate(database: Point, etcd: Point) -> Relation:
    """Compare the two sides' histories. ``etcd`` must have been read after ``database``."""
    ours, theirs = database.pair, etcd.pair
    if ours.id and theirs.id and ours.all_ids.isdisjoint(theirs.all_ids):
        return Relation.UNRELATED
    # A server of format 2 advances the marker, and leaves a missing or an old ID as it is.
    is_level = (etcd.serial, etcd.revision) == (database.serial, database.revision)
    is_in_mid_step = theirs.id in ("", ours.id) and etcd.serial == database.serial + 1
    if is_level or is_in_mid_step:
        return Relation.IN_STEP
    highest = database.serial if theirs.id == ours.id else ours.earlier.get(theirs.id, 0)
    is_empty = not (theirs.id or etcd.serial)
    is_known = theirs.id == ours.id or theirs.id in ours.earlier
    if is_empty or (is_known and etcd.serial <= highest):
        return Relation.ETCD_BEHIND
    return Relation.DATABASE_BEHIND


def mint(*ancestors: Point) -> PairId:
    """Make a new ID, whose history includes each of these points."""
    earlier: dict[str, int] = {}
    for point in ancestors:
        for pair_id, count in (*point.pair.earlier.items(), (point.pair.id, point.serial)):
            earlier[pair_id] = max(count, earlier.pop(pair_id, 0))
    return PairId(secrets.token_hex(8), dict(list(earlier.items())[-_MOST_EARLIER_IDS:]))


class Side(str, enum.Enum):
    """Which side has gone back in time, and has not been resynced since."""

    NEITHER = ""
    ETCD = "etcd"
    DATABASE = "database"


class DatabaseState(NamedTuple):
    """The database's side: a region's row of ``calico_markers``, as in docs/formats.rst."""

    unrepaired: Side = Side.NEITHER
    serial: int = 0  # the marker's count
    revision: int = 0  # at which etcd stored that count
    advanced_at: int = 0  # when a worker last advanced it
    resets: int = 0  # how often either side has gone back
    noticed_at: int = 0  # when the last reset was noticed, or a failover was first seen
    claimed_until: int = 0  # the end of one server's lease on the recovery resync
    lost_at: int = 0  # when etcd was last found to have lost writes
    lost_revision: int = 0  # etcd's revision at that moment
    rewound_at: int = 0  # when its history was found rewound; 0 once every Felix has restarted
    trusted_at: int = 0  # when a worker last advanced the marker before that rewind
    pair_id: str = ""
    pair_earlier: str = "{}"
    other_neutron: str = ""  # if set, this database is a copy, and that Neutron has the original
    still_revision: int = 0  # if set, this database is a restore, and etcd's marker stood there
    worker_seen_at: int = 0  # when a worker last found the sides out of step
    last_rewind_at: int = 0  # like rewound_at, but never cleared
    checked_revision: int = 0  # how far the leader has looked for drift
    checked_at: int = 0
    history_bytes: int = 0  # an estimate of etcd's history since its last compaction

    now: int = 0  # the database's clock as the row was read; 0 if there is no row
    is_read_only: bool = False  # of the server that gave the row

    @property
    def point(self) -> Point:
        return Point(
            PairId(self.pair_id, json.loads(self.pair_earlier)), self.serial, self.revision
        )

    @property
    def has_live_worker(self) -> bool:
        """False when none of our workers has been able to reach both sides for a while."""
        seen_at = max(self.advanced_at, self.worker_seen_at)
        return bool(seen_at) and abs(self.now - seen_at) < _STALE_SECONDS

    @property
    def has_worker_out_of_step(self) -> bool:
        """Whether a live worker has found the sides out of step since the last advance."""
        return self.has_live_worker and self.worker_seen_at > self.advanced_at

    @property
    def is_in_use(self) -> bool:
        """False if no driver of ours has ever run on this database, in this region."""
        return bool(self.serial or self.resets)

    @property
    def latest_rewind(self) -> int:
        return self.rewound_at or self.last_rewind_at


def pair_columns(pair: PairId) -> dict[str, str]:
    return {"pair_id": pair.id, "pair_earlier": json.dumps(pair.earlier)}


class MarkerRow:
    """Reads and writes the database's side. Each write is one statement, so it needs no lock."""

    def __init__(self, database: Database, keyspace: Keyspace) -> None:
        self._database = database
        self._namespace = keyspace.namespace
        self._is_ours = markers.c.namespace == keyspace.namespace

    def read(self) -> DatabaseState:
        if markers.name in self._database.installed.missing:
            return DatabaseState()
        # Each format adds its columns at the end, so this reads any of them.
        statement = sa.select(Now(), IsReadOnly(), sa.text(f"{markers.name}.*")).select_from(
            markers
        )
        with self._database.snapshot() as snapshot:
            rows = snapshot.fetch(statement.where(self._is_ours))
        if not rows:
            return DatabaseState()
        now, is_read_only, *values = rows[0]
        found = dict(zip(markers.c.keys(), values, strict=False))
        del found["namespace"]
        found["unrepaired"] = Side(found["unrepaired"])
        return DatabaseState(**found, now=now, is_read_only=bool(is_read_only))

    def insert(self) -> None:
        blank = {each.name: 0 for each in markers.c if each.server_default is None}
        values = blank | {"namespace": self._namespace, "unrepaired": Side.NEITHER.value}
        with self._database.autocommit() as connection, unless_another_wins():
            connection.execute(markers.insert().values(**values))

    def update(self, state: DatabaseState, **values: Any) -> bool:
        """Write unless the count, the resets or the ID have changed since ``state`` was read.

        Returns whether it wrote.
        """
        names = ("serial", "resets", "pair_id")
        return self.set(*(markers.c[name] == getattr(state, name) for name in names), **values)

    def try_a_write(self) -> None:
        """Raise, or block, unless the database takes writes. This changes nothing."""
        # A user with the SUPER right can write to a replica, and must not.
        if self.read().is_read_only:
            raise UnavailableError(READ_ONLY)
        self.set(resets=markers.c.resets)

    def note_worker_is_up(self) -> None:
        self.set(worker_seen_at=Now())

    def note_checked(self, state: DatabaseState, revision: int, history_bytes: int) -> None:
        """Store the checkpoint of the watch for drift, unless a reset has since moved it."""
        values = {"checked_revision": revision, "checked_at": Now(), "history_bytes": history_bytes}
        self.set(markers.c.resets == state.resets, **values)

    def note_wiped(self, resets: int, revision: int) -> None:
        """Record as a reset that many keys were deleted, unless another has come since ``resets``.

        The watch for drift then goes on from ``revision``.
        """
        news = {"resets": resets + 1, "noticed_at": Now(), "checked_revision": revision}
        self.set(markers.c.resets == resets, unrepaired=Side.ETCD.value, claimed_until=0, **news)

    def note_felix_restarted(self, state: DatabaseState) -> None:
        self.set(markers.c.resets == state.resets, rewound_at=0, last_rewind_at=state.rewound_at)

    def lease_recovery(self) -> bool:
        """Become the one server that runs the recovery resync, unless another already is."""
        is_free = is_due(markers.c.claimed_until, RECOVERY_LEASE_SECONDS)
        return self.set(is_free, claimed_until=Now() + RECOVERY_LEASE_SECONDS)

    def renew_lease(self) -> None:
        self.set(claimed_until=Now() + RECOVERY_LEASE_SECONDS)

    def set(self, *conditions: Any, **values: Any) -> bool:
        statement = markers.update().where(self._is_ours, *conditions).values(**values)
        with self._database.autocommit() as connection, unless_another_wins():
            return bool(connection.execute(statement).rowcount)
        return False


class EtcdState(NamedTuple):
    """etcd's side, as read through one client."""

    client: Client
    cluster_id: str
    etcd_revision: int
    point: Point
    advanced_at: int  # by the clock of the database that advanced the marker
    pair: Stored | None
    election: Stored | None
    waiting: Stored | None = None  # written by a leader that has resigned for want of its database

    @property
    def leader(self) -> str:
        return self.election.value.decode(errors="replace") if self.election else ""

    @property
    def sign_of_life(self) -> Stored:
        """The latest write by a Neutron that leads, or would if its database answered."""
        signs = filter(None, (self.election, self.waiting))
        return max(signs, key=lambda each: each.revision, default=Stored(b"", 0))


def read_etcd_state(client: Client, keyspace: Keyspace) -> EtcdState:
    keys = (keyspace.pair_key, keyspace.marker_key, keyspace.election_key, keyspace.waiting_key)
    reply = client.call("kv/txn", {"success": [wire.get(key, 0, False) for key in keys]})
    pair, marker, *signs = map(wire.only_value, reply["responses"])
    serial, advanced_at = parse_marker(marker)
    point = Point(
        PairId.decode(pair.value) if pair else PairId(), serial, marker.revision if marker else 0
    )
    cluster_id = reply["header"].get("cluster_id", "")
    return EtcdState(client, cluster_id, wire.revision_of(reply), point, advanced_at, pair, *signs)


def parse_marker(stored: Stored | None) -> tuple[int, int]:
    """The marker's count, and the database's time when it was written. Zeros if malformed."""
    match = _MARKER.fullmatch(stored.value) if stored else None
    return (int(match[1]), int(match[2])) if match else (0, 0)


class Visits:
    """Remembers when this server was last in step with etcd, in memory and in a file.

    After a failover, a server finds an old database, and a marker that another server has moved
    since. So does a server on a copy. What tells them apart is that the first was itself in step
    until shortly before the marker's last move. The file lets it know that after a restart too.
    Host names could not: a copy may have production's.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._pair_id, self._advanced_at = "", 0
        self._saved = ""
        self.serial = 0  # the database's count at the last visit; 0 if this process has made none
        with contextlib.suppress(OSError, ValueError):
            if path:
                pair_id, advanced_at = path.read_text().split()
                self._pair_id, self._advanced_at = pair_id, int(advanced_at)

    def note(self, state: DatabaseState, etcd: EtcdState) -> None:
        self._pair_id, self._advanced_at = etcd.point.pair.id, etcd.advanced_at
        self.serial = state.serial

    def save(self) -> None:
        """If the file can't be written, all that is lost is the memory across a restart."""
        if self._path and (latest := f"{self._pair_id} {self._advanced_at}") != self._saved:
            self._saved = latest
            with contextlib.suppress(OSError):
                self._path.write_text(latest)

    def suggest_a_failover(self, state: DatabaseState, etcd: EtcdState) -> bool:
        """Whether this process saw its database go back, or this server has only just left."""
        is_recent = abs(etcd.advanced_at - self._advanced_at) <= _FAILOVER_SECONDS
        has_gone_back = state.serial < self.serial
        return self._pair_id == etcd.point.pair.id != "" and (has_gone_back or is_recent)


def read_both_sides(
    row: MarkerRow, clients: Sequence[Client], keyspace: Keyspace
) -> tuple[DatabaseState, list[EtcdState]]:
    """Read the row, and then etcd through each client. Skips clients that fail, unless all do."""
    state = row.read()
    for _ in range(_TRIES):
        before, found = state, _read_each(clients, keyspace)
        if _all_in_step(before, found):
            break
        # Others may have advanced both sides between our two reads.
        state = row.read()
        found = [_allowing_for_advances(each, before, state) for each in found]
        if state.point == before.point or _all_in_step(before, found):
            break
    return before, found


def _all_in_step(state: DatabaseState, found: Sequence[EtcdState]) -> bool:
    return all(relate(state.point, each.point) is Relation.IN_STEP for each in found)


def _allowing_for_advances(
    etcd: EtcdState, before: DatabaseState, after: DatabaseState
) -> EtcdState:
    """Treat etcd as in step if another process advanced both sides between our two reads.

    ``before`` and ``after`` are the row as read before and after ``etcd``.
    """
    has_same_id = etcd.point.pair.id == before.pair_id == after.pair_id
    has_followed = before.serial + 1 < etcd.point.serial <= after.serial + 1
    return etcd._replace(point=before.point) if has_same_id and has_followed else etcd


def _read_each(clients: Sequence[Client], keyspace: Keyspace) -> list[EtcdState]:
    if len(clients) == 1:
        return [read_etcd_state(clients[0], keyspace)]
    found, errors = [], []
    for future in [threads.start(read_etcd_state, client, keyspace) for client in clients]:
        try:
            found.append(future.result())
        except Error as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found
