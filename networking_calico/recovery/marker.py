"""A counter that is advanced in etcd first and then in Neutron's database.

While all is well, etcd's count equals the database's, or is one ahead in mid-step. If it is behind,
etcd has lost writes that it had acknowledged. If it is further ahead, the database has. Any process
may check or advance it at any time, since every write on either side is conditional.
"""

import enum
import re
import time
from typing import Any, NamedTuple

import sqlalchemy as sa

from networking_calico.db.database import Database
from networking_calico.db.tables import Now, markers, pending, unless_another_wins
from networking_calico.errors import UnavailableError
from networking_calico.etcd.refusals import RevisionGoneError
from networking_calico.etcd.store import Store, Write
from networking_calico.model.keys import Keyspace
from networking_calico.model.resources import Stored

ADVANCE_SECONDS = 5

_VALUE = re.compile(rb"(\d{1,18}) (\d{1,18})")
_TRIES = 5
_STALE_SECONDS = 60
# One server leases the recovery resync for this long, and renews the lease while it runs.
_LEASE_SECONDS = 60


class Side(str, enum.Enum):
    """The side that has gone back."""

    NEITHER = ""
    ETCD = "etcd"
    DATABASE = "database"


class State(NamedTuple):
    """The database's row. docs/formats.rst describes each column."""

    serial: int = 0
    revision: int = 0
    advanced_at: int = 0
    resets: int = 0
    unrepaired: Side = Side.NEITHER
    noticed_at: int = 0
    claimed_until: int = 0
    lost_at: int = 0
    lost_revision: int = 0
    rewound_at: int = 0
    trusted_at: int = 0
    now: int = 0  # the database's clock as the row was read

    @property
    def is_being_advanced(self) -> bool:
        """False when none of our workers has been able to reach both sides for a while."""
        return bool(self.advanced_at) and self.now - self.advanced_at < _STALE_SECONDS

    @property
    def is_in_use(self) -> bool:
        """False if no driver of ours has ever run on this database, in this region."""
        return bool(self.serial or self.resets)

    def gone_back(self, in_etcd: Stored | None) -> Side:
        """``in_etcd`` must have been read after this row."""
        serial = _serial_of(in_etcd)
        if serial > self.serial + 1:
            return Side.DATABASE
        is_replaced = in_etcd and serial == self.serial and in_etcd.revision != self.revision
        # A revision of 0 says that the loss is known, and the marker has yet to be written again.
        return (
            Side.ETCD if self.revision and (serial < self.serial or is_replaced) else Side.NEITHER
        )


class Marker:
    """One region's marker. A check costs a read of one row and of one key."""

    def __init__(self, database: Database, store: Store, keyspace: Keyspace) -> None:
        self._database = database
        self.store = store
        self._key = keyspace.marker_key
        self._namespace = keyspace.namespace
        self._is_ours = markers.c.namespace == keyspace.namespace

    def record_any_reset(self) -> State:
        """Compare the two sides. For an older database, this also drops its pending rows."""
        return self._checked()[0]

    def advance(self, *, as_worker: bool = False) -> None:
        """Move the marker on, so that a later loss of any write made so far is detected.

        Only a worker's advance sets ``advanced_at``, so that column says when a worker was last up.
        """
        for _ in range(_TRIES):
            state, in_etcd = self._checked()
            is_ours = False
            # If another process is in mid-step, finish its step and then make our own, because its
            # step may be older than our caller's write.
            if _serial_of(in_etcd) <= state.serial:
                old_revision = in_etcd.revision if in_etcd else 0
                write = Write(self._key, b"%d %d" % (state.serial + 1, state.now), old_revision)
                is_ours = self.store.commit([write])
                in_etcd = self._in_etcd()
            if in_etcd and _serial_of(in_etcd) == state.serial + 1:
                self._update(state, serial=state.serial + 1, revision=in_etcd.revision)
            if is_ours:
                break
        if as_worker:
            self._set(sa.true(), advanced_at=Now())

    def peek(self) -> State:
        """The state, with any reset that has yet to be recorded. This writes nothing."""
        for _ in range(_TRIES):
            state = self._read() or State()
            side = state.gone_back(self._in_etcd())
            if side is Side.NEITHER:
                return state
            # Others may have advanced both sides between our two reads.
            if (self._read() or State()).serial == state.serial:
                break
        now = state.now or int(time.time())
        unrepaired = Side.DATABASE if state.unrepaired is Side.DATABASE else side
        state = state._replace(resets=state.resets + 1, unrepaired=unrepaired, noticed_at=now)
        if side is Side.ETCD:
            return state._replace(lost_at=now, lost_revision=self.store.revision())
        return state

    def lease_recovery(self) -> bool:
        return self._set(markers.c.claimed_until <= Now(), claimed_until=Now() + _LEASE_SECONDS)

    def renew_lease(self) -> None:
        self._set(sa.true(), claimed_until=Now() + _LEASE_SECONDS)

    def note_repaired(self, resets: int) -> State:
        """A full resync has run, which began when there had been that many resets."""
        self.advance()
        self._set(markers.c.resets == resets, unrepaired=Side.NEITHER.value)
        return self.record_any_reset()

    def note_felix_restarted(self, state: State) -> None:
        self._set(markers.c.resets == state.resets, rewound_at=0)

    def _checked(self) -> tuple[State, Stored | None]:
        for _ in range(_TRIES):
            if (state := self._read()) is None:
                self._insert()
                continue
            in_etcd = self._in_etcd()
            side = state.gone_back(in_etcd)
            if side is Side.NEITHER:
                return state, in_etcd
            # If the row has changed meanwhile, nothing is recorded, and the next look decides.
            if side is Side.ETCD:
                self._record_loss(state)
            elif in_etcd:
                self._record_old_database(state, in_etcd)
        raise UnavailableError(
            "the marker in etcd keeps differing from the database's; check that every Neutron "
            "server has the same etcd and database"
        )

    def _record_loss(self, state: State) -> None:
        revision = self.store.revision()
        found: dict[str, Any] = {"revision": 0, "lost_at": Now(), "lost_revision": revision}
        if revision < state.revision or self._has_another_history(state):
            since = state.trusted_at if state.rewound_at else state.advanced_at
            found |= {"rewound_at": Now(), "trusted_at": since}
        # A database that is known to be old is no source to repair etcd from.
        side = Side.DATABASE if state.unrepaired is Side.DATABASE else Side.ETCD
        self._record(state, side, **found)

    def _has_another_history(self, state: State) -> bool:
        """Compacted history doesn't count, because watchers then list everything again."""
        try:
            then = self.store.get([self._key], state.revision).get(self._key)
        except RevisionGoneError:
            return False
        return not then or (_serial_of(then), then.revision) != (state.serial, state.revision)

    def _record_old_database(self, state: State, in_etcd: Stored) -> None:
        now = self._read()
        if now is None or (now.serial, now.resets) != (state.serial, state.resets):
            return  # Others have advanced both sides between our two reads.
        # Drop the pending rows that came back with the backup: they would revert etcd without the
        # operator's consent. Do so first, because workers take rows once the reset is recorded.
        serial, advanced_at = _parsed(in_etcd)
        with self._database.autocommit() as connection:
            connection.execute(pending.delete().where(pending.c.created_at <= advanced_at))
        self._record(state, Side.DATABASE, serial=serial, revision=in_etcd.revision)

    def _record(self, state: State, side: Side, **found: Any) -> None:
        news = {"resets": state.resets + 1, "noticed_at": Now(), "claimed_until": 0}
        self._update(state, unrepaired=side.value, **news, **found)

    def _update(self, state: State, **values: Any) -> bool:
        is_as_read = (markers.c.serial == state.serial) & (markers.c.resets == state.resets)
        return self._set(is_as_read, **values)

    def _set(self, condition: Any, **values: Any) -> bool:
        statement = markers.update().where(self._is_ours, condition).values(**values)
        with (
            self._database.autocommit() as connection,
            unless_another_wins(),
        ):
            return bool(connection.execute(statement).rowcount)
        return False

    def _insert(self) -> None:
        blank = dict.fromkeys(State._fields[:-1], 0) | {"unrepaired": Side.NEITHER.value}
        with self._database.autocommit() as connection, unless_another_wins():
            connection.execute(markers.insert().values(namespace=self._namespace, **blank))

    def _read(self) -> State | None:
        columns = (markers.c[name] for name in State._fields[:-1])
        with self._database.snapshot() as snapshot:
            rows = snapshot.fetch(sa.select(*columns, Now()).where(self._is_ours))
        if not rows:
            return None
        state = State._make(rows[0])
        return state._replace(unrepaired=Side(state.unrepaired))

    def _in_etcd(self) -> Stored | None:
        return self.store.get([self._key]).get(self._key)


def _parsed(stored: Stored | None) -> tuple[int, int]:
    """The marker's count, and the database's time when that was written. Junk counts as absent."""
    match = _VALUE.fullmatch(stored.value) if stored else None
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _serial_of(stored: Stored | None) -> int:
    return _parsed(stored)[0]
