"""A counter that is advanced in etcd first and then in Neutron's database, beside the pair's ID.

While all is well, etcd's count equals the database's, or is one ahead in mid-step. Any process may
check or advance it at any time, since every write on either side is conditional.
"""

import math
import socket
import threading
import time
from concurrent.futures import Future
from typing import Any

from networking_calico.db.database import Database
from networking_calico.db.tables import Now, is_due, markers, pending, storable
from networking_calico.etcd.client import Client, Permit, UnpairedError
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Store, Write
from networking_calico.model.keys import Keyspace
from networking_calico.pairing.state import (
    MarkerRow,
    Point,
    Relation,
    Side,
    State,
    mint,
    pair_columns,
    parse_marker,
    read_both_sides,
    relate,
    sight,
)
from networking_calico.pairing.verdicts import (
    NEEDS_TAKE_OVER,
    WRITABLE,
    Finding,
    Judge,
    Verdict,
    describe_unpaired,
)
from networking_calico.util import threads
from networking_calico.util.errors import UnavailableError

ADVANCE_SECONDS = 5

_TRIES = 5
# One server leases the recovery resync for this long, and renews the lease while it runs.
_LEASE_SECONDS = 60
_FORGET_VERDICT = {"other_neutron": "", "still_revision": 0}


# Every process updates the marker's one row, so writes that come close together share an advance.
_SECONDS_BETWEEN_ADVANCES = 0.25


class Marker:
    """One region's marker. ``client`` must have no gate. A look reads one row and three keys."""

    def __init__(self, database: Database, client: Client, keyspace: Keyspace) -> None:
        self._database = database
        self._client = client
        self._keyspace = keyspace
        self._row = MarkerRow(database, keyspace)
        self._judge = Judge(len(client.urls))

    def look(self) -> Finding:
        """Compare the two sides. This writes nothing."""
        state, found = read_both_sides(self._row, [self._client], self._keyspace)
        is_in_step = relate(state.point, found[0].point) is Relation.IN_STEP
        if is_in_step or len(self._client.urls) == 1:
            return self._judge.judge(state, found)
        each_member = self._client.for_each_member
        finding = self._judge.judge(*read_both_sides(self._row, each_member, self._keyspace))
        self._client.prefer(finding.etcd.client.urls[0])
        return finding

    def read(self) -> State:
        """The row alone, with no look at etcd."""
        return self._row.read()

    def peek(self) -> State:
        """The state, with any reset that has yet to be recorded. This writes nothing."""
        return self.look().expected_state

    def check(self) -> Finding:
        """Look, record the verdict, and take up an etcd that has been reset."""
        for _ in range(_TRIES):
            finding = self.look()
            if not self._act_on(finding):
                return finding
        raise UnavailableError(
            "the marker in etcd keeps differing from the database's; check that every Neutron "
            "server has the same etcd and database"
        )

    def require(self) -> Finding:
        """Like ``check``, but raises ``UnpairedError`` unless a Neutron process may write."""
        finding = self.check()
        if finding.verdict not in WRITABLE:
            raise UnpairedError(". ".join(describe_unpaired(finding)))
        return finding

    def permit(self) -> Permit:
        return self.permit_for(self.require())

    def permit_for(self, finding: Finding) -> Permit:
        etcd, may_move = finding.etcd, finding.verdict is Verdict.IN_STEP
        pair = etcd.pair.value if etcd.pair else None
        return Permit(self._keyspace, pair, etcd.point.revision, may_move)

    def advance(self, *, as_worker: bool = False) -> None:
        """Move the marker on, so that a later loss of any write made so far is detected.

        Only a worker's advance sets ``advanced_at``. A database that is behind never moves it.
        """
        for _ in range(_TRIES):
            finding = self.require()
            if finding.verdict is Verdict.DATABASE_RESTORED:
                return
            state, theirs = finding.state, finding.etcd.point
            # A server of format 2 may have counted on under an earlier ID, or under none.
            recorded = state.point.pair.earlier.get(theirs.pair.id, 0)
            has_counted_on = theirs.pair.id != state.pair_id and theirs.serial > recorded
            if not state.pair_id or has_counted_on:
                self._row.update(state, **pair_columns(mint(_furthest_point(state), theirs)))
            # If another process is in mid-step, finish its step and then make our own, because its
            # step may be older than our caller's write.
            elif self._step(finding):
                break
        if as_worker:
            self._row.set(advanced_at=Now())

    def accept(self, cleared: Finding) -> State:
        """Make this etcd ours. An operator's full resync has run on it since ``cleared``."""
        finding = self.look()
        if finding.etcd.point != cleared.etcd.point:
            raise UnpairedError("etcd's marker has moved meanwhile; run it again")
        if not finding.state.now:
            self._row.insert()
        state, theirs = self._row.read(), finding.etcd.point
        is_related = finding.relation is not Relation.UNRELATED
        pair = mint(state.point, theirs) if is_related else mint(state.point)
        news = {"serial": max(state.serial, theirs.serial), "resets": state.resets + 1}
        news["checked_revision"] = cleared.etcd.etcd_revision
        # The row goes first. After a crash here, a related etcd is an earlier point of our history.
        # An unrelated one is still foreign, and can be taken over again.
        if not self._row.update(state, revision=0, **news, **pair_columns(pair), **_FORGET_VERDICT):
            raise UnpairedError("the marker's row has changed meanwhile; run it again")
        self._step(finding._replace(state=self._row.read()))
        return self._row.read()

    def remember_copy(self, finding: Finding) -> None:
        """Once the other Neutron stops, only this tells a copy from a restored database."""
        if not finding.state.now:
            self._row.insert()
        self._row.update(finding.state, other_neutron=storable(finding.other_neutron)[:255])

    def note_worker_is_up(self) -> None:
        self._row.set(worker_seen_at=Now())

    def note_checked(self, state: State, revision: int, history_bytes: int) -> None:
        """Store the checkpoint of the watch for drift, unless a reset has since moved it."""
        values = {"checked_revision": revision, "checked_at": Now(), "history_bytes": history_bytes}
        self._row.set(markers.c.resets == state.resets, **values)

    def lease_recovery(self) -> bool:
        is_free = is_due(markers.c.claimed_until, _LEASE_SECONDS)
        return self._row.set(is_free, claimed_until=Now() + _LEASE_SECONDS)

    def renew_lease(self) -> None:
        self._row.set(claimed_until=Now() + _LEASE_SECONDS)

    def note_repaired(self, resets: int) -> State:
        """A full resync has run, which began when there had been that many resets."""
        self.advance()
        self._row.set(markers.c.resets == resets, unrepaired=Side.NEITHER.value)
        return self.check().state

    def note_felix_restarted(self, state: State) -> None:
        is_latest = markers.c.resets == state.resets
        self._row.set(is_latest, rewound_at=0, last_rewind_at=state.rewound_at)

    def _act_on(self, finding: Finding) -> bool:
        """Returns whether it tried to change anything, which calls for another look."""
        verdict, state = finding.verdict, finding.state
        if not state.now:
            self._row.insert()
        elif verdict is Verdict.ETCD_RESET and (state.revision or not state.pair_id):
            self._record_loss(finding)
        elif verdict is Verdict.ETCD_RESET:
            self._step(finding)
        elif verdict is Verdict.DATABASE_RESTORED and (
            state.still_revision != finding.etcd.point.revision
        ):
            self._record_old_database(finding)
        elif verdict in NEEDS_TAKE_OVER and not state.other_neutron:
            self.remember_copy(finding)
        elif verdict is Verdict.IN_STEP and (state.other_neutron or state.still_revision):
            self._row.update(state, **_FORGET_VERDICT)
        else:
            return False
        return True

    def _step(self, finding: Finding) -> bool:
        """Take both sides to the next count. Returns whether this process wrote etcd's side."""
        state, etcd, keyspace = finding.state, finding.etcd, self._keyspace
        is_ours = False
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
            etcd = sight(etcd.client, keyspace)
        is_in_step = relate(state.point, etcd.point) is Relation.IN_STEP
        if is_in_step and etcd.point.serial == state.serial + 1:
            self._row.update(state, serial=etcd.point.serial, revision=etcd.point.revision)
        return is_ours

    def _record_loss(self, finding: Finding) -> None:
        state, revision = finding.state, finding.etcd.etcd_revision
        found: dict[str, Any] = {"revision": 0, **pair_columns(mint(_furthest_point(state)))}
        # With no revision, a server of format 2 has recorded the loss, and only the ID is lacking.
        if state.revision:
            found |= _reset_columns(finding) | {"lost_at": Now(), "lost_revision": revision}
            found["checked_revision"] = revision
            if revision < state.revision or self._has_another_history(finding):
                since = state.trusted_at if state.rewound_at else state.advanced_at
                found |= {"rewound_at": Now(), "last_rewind_at": Now(), "trusted_at": since}
        self._row.update(state, **found, **_FORGET_VERDICT)

    def _has_another_history(self, finding: Finding) -> bool:
        """Compacted history doesn't count, because watchers then list everything again."""
        state, key = finding.state, self._keyspace.marker_key
        try:
            then = Store(finding.etcd.client).get([key], state.revision).get(key)
        except RevisionGoneError:
            return False
        serial, _ = parse_marker(then)
        return not then or (serial, then.revision) != (state.serial, state.revision)

    def _record_old_database(self, finding: Finding) -> None:
        # Drop the pending rows that came back with the backup: they would revert etcd without the
        # operator's consent. Do so first, because workers take rows once this is recorded.
        is_from_backup = pending.c.created_at <= finding.etcd.advanced_at
        with self._database.autocommit() as connection:
            connection.execute(pending.delete().where(is_from_backup))
        still = finding.etcd.point.revision
        self._row.update(finding.state, still_revision=still, **_reset_columns(finding))


def _furthest_point(state: State) -> Point:
    """The furthest that etcd can have got under the row's ID: it may be one step ahead."""
    return state.point._replace(serial=state.serial + 1)


def _reset_columns(finding: Finding) -> dict[str, Any]:
    expected = finding.expected_state
    news = {"resets": expected.resets, "noticed_at": Now(), "claimed_until": 0}
    return {"unrepaired": expected.unrepaired.value, **news}


class DebouncedAdvance:
    """Needs no worker to be up. Safe to share between threads."""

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
                self._advance = threads.start(self._marker.advance)
            advance = self._advance
        advance.result()
