"""Advance the marker, and record in the database what a comparison of the two sides has found.

``state.py`` says what the marker is. Any process may check or advance it at any time, because every
write on either side is conditional.
"""

import math
import socket
import threading
import time
from concurrent.futures import Future
from typing import Any

from networking_calico.db.database import Database
from networking_calico.db.tables import FROM_BACKUP, Now, markers, pending, storable
from networking_calico.etcd.client import Client, Permit, UnpairedError
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Store, Write
from networking_calico.model.keys import Keyspace
from networking_calico.pairing.state import (
    READ_ONLY,
    DatabaseState,
    MarkerRow,
    Point,
    Relation,
    Side,
    Visits,
    mint,
    pair_columns,
    parse_marker,
    read_both_sides,
    read_etcd_state,
    relate,
)
from networking_calico.pairing.verdicts import (
    Comparison,
    Judge,
    Needs,
    Verdict,
    describe_unrepaired,
)
from networking_calico.util import threads
from networking_calico.util.errors import UnavailableError

ADVANCE_SECONDS = 5

_TRIES = 5
_FORGET_VERDICT = {"other_neutron": "", "still_revision": 0}


# Every process updates the marker's one row, so writes that come close together share an advance.
_SECONDS_BETWEEN_ADVANCES = 0.25


class Marker:
    """One region's marker. ``client`` has no gate, because gates get their permits here."""

    def __init__(
        self, database: Database, client: Client, keyspace: Keyspace, visits: Visits | None = None
    ) -> None:
        self._database = database
        self._client = client
        self._keyspace = keyspace
        self.row = MarkerRow(database, keyspace)
        self.visits = visits or Visits()
        self._judge = Judge(len(client.urls), visits=self.visits)

    def compare(self) -> Comparison:
        """Read one row and four keys, and judge them. This writes nothing.

        If the sides are out of step, every member is asked, in case just one has gone astray.
        """
        state, found = read_both_sides(self.row, [self._client], self._keyspace)
        is_in_step = relate(state.point, found[0].point) is Relation.IN_STEP
        if is_in_step or len(self._client.urls) == 1:
            return self._judge.judge(state, found)
        each_member = self._client.for_each_member
        comparison = self._judge.judge(*read_both_sides(self.row, each_member, self._keyspace))
        self._client.prefer(comparison.etcd.client.urls[0])
        return comparison

    def check(self) -> Comparison:
        """Compare, and act: record the verdict in the row, and adopt an etcd that was reset."""
        for _ in range(_TRIES):
            comparison = self.compare()
            if not self._act_on(comparison):
                return comparison
        raise UnavailableError(
            "the marker in etcd keeps differing from the database's; check that every Neutron "
            "server has the same etcd and database"
        )

    def is_resynced(self) -> bool:
        """Whether the sides are in step, and no restore of the database awaits a resync."""
        verdict, _, state, *_ = self.compare()
        return verdict is Verdict.IN_STEP and state.unrepaired is not Side.DATABASE

    def permit(self) -> Permit:
        """What the driver's gates ask. Raises ``UnpairedError`` if it may not use this etcd."""
        return self._for_writing().permit(self._keyspace)

    def permit_to_repair(self) -> Permit:
        """For drift repair and automatic resyncs. Also raises while a restore awaits a resync."""
        comparison = self._for_writing()
        if comparison.state.unrepaired is Side.DATABASE:
            raise UnpairedError(". ".join(describe_unrepaired(comparison.state)))
        return comparison.permit(self._keyspace)

    def advance(self, *, as_worker: bool = False) -> None:
        """Move the marker on, so that a later loss of any write made so far is detected.

        A database that is behind leaves the marker alone, or it would look like a live original
        to other copies. Only a worker's advance sets ``advanced_at``.
        """
        for _ in range(_TRIES):
            comparison = self.check().for_writing()
            if comparison.verdict is Verdict.DATABASE_RESTORED:
                return
            state, theirs = comparison.state, comparison.etcd.point
            # A server of format 2 may have counted on under an earlier ID, or under none.
            recorded = state.point.pair.earlier.get(theirs.pair.id, 0)
            has_counted_on = theirs.pair.id != state.pair_id and theirs.serial > recorded
            if not state.pair_id or has_counted_on:
                self.row.update(state, **pair_columns(mint(_furthest_point(state), theirs)))
            # If another process is in mid-step, finish its step and then make our own, because its
            # step may be older than our caller's write.
            elif self._step(comparison):
                break
        if as_worker:
            self.row.set(advanced_at=Now())

    def accept(self, cleared: Comparison) -> DatabaseState:
        """Adopt this etcd under a new ID, after an operator's full resync.

        ``cleared`` is the comparison on which that resync was allowed to write.
        """
        comparison = self.compare()
        if comparison.etcd.point != cleared.etcd.point:
            raise UnpairedError("etcd's marker has moved meanwhile; run it again")
        if not comparison.state.now:
            self.row.insert()
        state, theirs = self.row.read(), comparison.etcd.point
        is_related = comparison.relation is not Relation.UNRELATED
        pair = mint(state.point, theirs) if is_related else mint(state.point)
        news = {"serial": max(state.serial, theirs.serial), "resets": state.resets + 1}
        news["checked_revision"] = cleared.etcd.etcd_revision
        # The row goes first. After a crash here, a related etcd is an earlier point of our history.
        # An unrelated one is still foreign, and can be taken over again.
        if not self.row.update(state, revision=0, **news, **pair_columns(pair), **_FORGET_VERDICT):
            raise UnpairedError("the marker's row has changed meanwhile; run it again")
        self._step(comparison._replace(state=self.row.read()))
        return self.row.read()

    def remember_copy(self, comparison: Comparison) -> None:
        """Record that another Neutron uses this etcd.

        If that one stops, the marker stands still, and without the record this copy would then
        pass for a restore.
        """
        if not comparison.state.now:
            self.row.insert()
        self.row.update(comparison.state, other_neutron=storable(comparison.other_neutron)[:255])

    def note_repaired(self, resets: int) -> DatabaseState:
        """Record that a full resync has repaired the first ``resets`` resets, but no later one."""
        self.advance()
        self.row.set(markers.c.resets == resets, unrepaired=Side.NEITHER.value)
        return self.check().state

    def _for_writing(self) -> Comparison:
        comparison = self.check().for_writing()
        if comparison.state.is_read_only:
            # It may be an old primary, which lacks what the new one has committed.
            raise UnavailableError(READ_ONLY)
        return comparison

    def _act_on(self, comparison: Comparison) -> bool:
        """Make the one write that the verdict calls for. Returns false if it calls for none."""
        verdict, state = comparison.verdict, comparison.state
        if not state.now:
            self.row.insert()
        elif verdict is Verdict.ETCD_RESET and (state.revision or not state.pair_id):
            self._record_loss(comparison)
        elif verdict is Verdict.ETCD_RESET:
            self._step(comparison)
        elif verdict is Verdict.DATABASE_RESTORED and (
            state.still_revision != comparison.etcd.point.revision
        ):
            self._record_old_database(comparison)
        elif verdict is Verdict.DATABASE_RESTORED and state.other_neutron:
            self.row.update(state, other_neutron="")
        elif verdict is Verdict.FAILING_OVER and state.noticed_at < state.advanced_at:
            # Stored, because the servers may be restarted before the restore is recorded.
            self.row.update(state, noticed_at=max(comparison.since, state.advanced_at))
        elif comparison.ruling.command_needs is Needs.TAKE_OVER and not state.other_neutron:
            self.remember_copy(comparison)
        elif verdict is Verdict.IN_STEP and (state.other_neutron or state.still_revision):
            self.row.update(state, **_FORGET_VERDICT)
        else:
            return False
        return True

    def _step(self, comparison: Comparison) -> bool:
        """Take both sides to the next count. Returns whether this process wrote etcd's side."""
        state, etcd, keyspace = comparison.state, comparison.etcd, self._keyspace
        is_ours = False
        if state.is_read_only:
            # The row could not follow, and the servers on the primary would take us for a rival.
            raise UnavailableError(READ_ONLY)
        if etcd.point.serial <= state.serial:
            pair = state.point.pair._replace(host=socket.gethostname()).encode()
            if etcd.pair and etcd.point.pair.id == state.pair_id:
                pair = etcd.pair.value
            marker = b"%d %d" % (state.serial + 1, state.now)
            is_ours = Store(etcd.client).commit(
                [
                    Write(keyspace.pair_key, pair, etcd.pair.revision if etcd.pair else 0),
                    Write(keyspace.marker_key, marker, etcd.point.revision),
                ]
            )
            etcd = read_etcd_state(etcd.client, keyspace)
        is_in_step = relate(state.point, etcd.point) is Relation.IN_STEP
        if is_in_step and etcd.point.serial == state.serial + 1:
            self.row.update(state, serial=etcd.point.serial, revision=etcd.point.revision)
        return is_ours

    def _record_loss(self, comparison: Comparison) -> None:
        state, revision = comparison.state, comparison.etcd.etcd_revision
        found: dict[str, Any] = {"revision": 0, **pair_columns(mint(_furthest_point(state)))}
        # With no revision, a server of format 2 has recorded the loss, and only the ID is lacking.
        if state.revision:
            found |= _reset_columns(comparison) | {"lost_at": Now(), "lost_revision": revision}
            found["checked_revision"] = revision
            if revision < state.revision or self._has_another_history(comparison):
                since = state.trusted_at if state.rewound_at else state.advanced_at
                found |= {"rewound_at": Now(), "last_rewind_at": Now(), "trusted_at": since}
        self.row.update(state, **found, **_FORGET_VERDICT)

    def _has_another_history(self, comparison: Comparison) -> bool:
        """Whether etcd's past differs from the one that we saw, so that watchers have been misled.

        False if that past is compacted: watchers then list everything again.
        """
        state, key = comparison.state, self._keyspace.marker_key
        try:
            then = Store(comparison.etcd.client).get([key], state.revision).get(key)
        except RevisionGoneError:
            return False
        serial, _ = parse_marker(then)
        return not then or (serial, then.revision) != (state.serial, state.revision)

    def _record_old_database(self, comparison: Comparison) -> None:
        """Mark the pending rows that came back with the database, and then record the restore.

        In that order, because workers take rows once the restore is recorded. A row counts as from
        the backup unless it was made after the marker's last move, or after we first saw that this
        database was behind.
        """
        state, kind = comparison.state, pending.c.kind
        until = min(comparison.etcd.advanced_at, comparison.since)
        # In a failover, ``_act_on`` has stored that first sight, which may be another process's.
        if state.noticed_at >= state.advanced_at > 0 and not state.still_revision:
            until = min(until, state.noticed_at)
        # A row from the future was made under another server's clock, or before a step back.
        is_from_before = (pending.c.created_at <= until) | (pending.c.created_at > Now())
        is_old = is_from_before & ~kind.startswith(FROM_BACKUP)
        with self._database.autocommit() as connection:
            connection.execute(pending.update().where(is_old).values(kind=FROM_BACKUP + kind))
        found = {"still_revision": comparison.etcd.point.revision, "other_neutron": ""}
        self.row.update(state, **found, **_reset_columns(comparison))


def _furthest_point(state: DatabaseState) -> Point:
    """The furthest that etcd can have got under the row's ID: it may be one step ahead."""
    return state.point._replace(serial=state.serial + 1)


def _reset_columns(comparison: Comparison) -> dict[str, Any]:
    expected = comparison.expected_state
    news = {"resets": expected.resets, "noticed_at": Now(), "claimed_until": 0}
    return {"unrepaired": expected.unrepaired.value, **news}


class DebouncedAdvance:
    """Lets the writers in one process share advances of the marker. Safe between threads."""

    def __init__(self, marker: Marker) -> None:
        self._marker = marker
        self._lock = threading.Lock()
        self._began_at = -math.inf
        self._advance: Future[None] = Future()

    def wait_for_advance(self) -> None:
        """Wait for an advance that begins after this call, and raise its fault if it has one."""
        called_at = time.monotonic()
        with self._lock:
            if self._began_at <= called_at:
                time.sleep(max(0, self._began_at + _SECONDS_BETWEEN_ADVANCES - time.monotonic()))
                self._began_at = time.monotonic()
                self._advance = threads.start(self._advance_twice)
            advance = self._advance
        advance.result()

    def _advance_twice(self) -> None:
        """A database that is one step behind counts as in step, so one advance is not enough.

        After two, a database that lacks the change is known to be old, and won't undo it unasked.
        That may be a replica which is promoted, or an old primary that some server still uses.
        """
        self._marker.advance()
        self._marker.advance()
