"""The leader's search for *drift*: keys of ours that something else has changed in etcd.

``Feed`` collects each key that changes, whoever changed it. ``Inspector`` compares those keys with
Neutron, and records the wrong ones for ``repair.py``. ``Watcher`` drives both, and stores how far
they have got, so that the next leader can go on from there. Nothing here writes a key.
"""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from oslo_log import log

from networking_calico import mirror
from networking_calico.drift.project_names import Renames
from networking_calico.drift.table import DriftTable, KeyState, describe_wrong_keys
from networking_calico.etcd.compaction import Compactor, History
from networking_calico.etcd.election import Term
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Event, Store, watch
from networking_calico.mirror.object_type import Backends
from networking_calico.model import keys
from networking_calico.model.keys import EtcdKey, Keyspace
from networking_calico.model.plan import KEY, Action, Change, Scope, Target, ids_in, scope_of
from networking_calico.pairing.marker import Marker
from networking_calico.pairing.state import DatabaseState, Side
from networking_calico.pending.table import PendingTable
from networking_calico.reconciler.outcome import Stopwatch, as_error
from networking_calico.reconciler.reconciler import preview
from networking_calico.reconciler.scope import PAGE_SIZE, Work, expand
from networking_calico.resync import guard
from networking_calico.resync.scan import Drift, Scanner
from networking_calico.sources import relations
from networking_calico.util.errors import StoppedError, UnavailableError
from networking_calico.util.text import printable
from networking_calico.util.threads import Job, Throttle

# A key is looked at this long after its event. Most events are our own writes, and the wait gathers
# them into pages.
SETTLE_SECONDS = 5
# With more keys waiting, as during the rebuild of a large cloud, a scan costs less memory and time.
MOST_WAITING = 50_000
# Deleting more keys than this at one stroke is a wipe. A resync undoes it several times sooner than
# the table of wrong keys would.
MOST_DELETED = 5000

# Watch more than our keys: every write adds to the size of etcd's history, and on an idle cloud the
# marker's writes keep the checkpoint moving.
_PREFIX = "/calico/"


LOG = log.getLogger(__name__)


# How often to store the checkpoint, check the history's size, and look again at wrong keys.
CHORES_SECONDS = 10

_RECONNECT_SECONDS = 0.1


class _Waiting(NamedTuple):
    """A key's first event since it was last looked at."""

    revision: int
    due_at: float


class Feed:
    """Queues the keys of ours that change after ``revision``. ``listeners`` see every event.

    One thread calls ``follow``, and another the rest.
    """

    def __init__(
        self,
        store: Store,
        keyspace: Keyspace,
        revision: int,
        listeners: Collection[Callable[[list[Event]], None]],
    ) -> None:
        self._store = store
        self._keyspace = keyspace
        self._revision = revision
        self._listeners = listeners
        self._lock = threading.Lock()
        self._waiting: dict[str, _Waiting] = {}  # in the order of their events
        self._taken: dict[str, _Waiting] = {}
        self.gaps = 0  # how often events were lost, so that only a scan can tell what changed

    def follow(self, is_over: Callable[[], bool]) -> None:
        """Watch until the connection ends. After an error, this can simply be called again."""
        try:
            for events in watch(self._store.client, _PREFIX, self._revision):
                if is_over():
                    return
                for listener in self._listeners:
                    listener(events)
                self._add(events)
        except RevisionGoneError:
            revision = self._store.revision()
            with self._lock:
                self.gaps += 1
                self._revision = revision

    def take_due(self, limit: int) -> Collection[str]:
        """The keys to inspect next. The same ones are given again until ``done`` is called."""
        with self._lock:
            if not self._taken:
                now, oldest = time.monotonic(), itertools.islice(self._waiting.items(), limit)
                self._taken = dict(itertools.takewhile(lambda item: item[1].due_at <= now, oldest))
                for key in self._taken:
                    del self._waiting[key]
            return list(self._taken)

    def done(self) -> None:
        with self._lock:
            self._taken = {}

    def checkpoint(self, gaps_covered: int) -> int | None:
        """The revision up to which all is done. None while a gap has yet to be covered."""
        with self._lock:
            if gaps_covered != self.gaps:
                return None
            oldest = next(itertools.chain(self._taken.values(), self._waiting.values()), None)
            return oldest.revision - 1 if oldest else self._revision

    def _add(self, events: list[Event]) -> None:
        due_at = time.monotonic() + SETTLE_SECONDS
        ours = [each for each in events if self._keyspace.owns(each.key)]
        with self._lock:
            for key, revision, _ in ours:
                self._waiting.setdefault(key, _Waiting(revision, due_at))
            self._revision = events[-1].revision
            is_wipe = sum(each.value is None for each in ours) > MOST_DELETED
            if is_wipe or len(self._waiting) > MOST_WAITING:
                self._waiting = {}
                self.gaps += 1


def pending_among(backends: Backends, some_keys: Iterable[EtcdKey]) -> set[str]:
    """The keys that pending work will write: by a row of their own, their object's or a fan-out."""
    targets = {
        each.key: (mirror.TYPE_OF_KIND[each.kind].target(each.owner), Target(KEY, each.key))
        for each in some_keys
    }
    if not targets:
        return set()
    table = PendingTable(backends.database)
    # Read fan-outs first. If one is expanded meanwhile, the second read finds its objects' rows.
    waiting = set().union(*expand(backends, table.targets_of_kinds(mirror.FAN_OUT_KINDS)).values())
    rows = table.rows_of({target for own in targets.values() for target in own})
    waiting.update(row.target for row in rows)
    return {key for key, own in targets.items() if waiting.intersection(own)}


class Inspector:
    """Compares keys with Neutron, and records which are wrong. ``stop`` ends a scan."""

    def __init__(self, backends: Backends, stop: threading.Event) -> None:
        self._backends = backends
        self._stop = stop
        self._reminders = Throttle()
        self._table = DriftTable(backends.database, backends.keyspace)

    def inspect(self, some_keys: Collection[str]) -> None:
        self._inspect(Work.of(scope_of(KEY, some_keys), self._backends.keyspace))

    def scan(self) -> Drift:
        return Scanner(self._backends, Stopwatch(), self._stop).scan(with_leftovers=False)

    def shows_a_wipe(self, found: Drift) -> bool:
        """Not if there are keys to delete: a resync might then be refused, or cut off a VM."""
        not_yet_written = PendingTable(self._backends.database).overview().rows
        lacks_many = len(found.work.keyless) - not_yet_written > MOST_DELETED
        return lacks_many and not found.totals.stale and not guard.wrong_region(found.totals)

    def inspect_findings(self, found: Drift) -> None:
        # A repair would create every key, which the guard keeps a resync from doing.
        if refusal := guard.wrong_region(found.totals):
            LOG.error("Calico driver ignores what its scan found: %s", refusal)
        else:
            self._inspect(found.work)
            self.inspect(keys.SETTINGS)

    def _inspect(self, work: Work) -> None:
        for page in work.sized_pages(self._backends):
            self._inspect_page(page)
            # Under eventlet this lets the process's other threads run, the election's among them.
            time.sleep(0)

    def _inspect_page(self, page: Scope) -> None:
        """If it fails for any cause but an outage, bisect it, and set aside the keys at fault."""
        try:
            outcome = preview(self._backends, page)
            if outcome.error:
                raise outcome.error
            self._record(page, outcome.changes)
        except (UnavailableError, StoppedError):
            raise
        except Exception as fault:  # noqa: BLE001 - one key must not stop the others
            if (middle := len(targets := sorted(page)) // 2) > 0:
                self._inspect_page(Scope(targets[:middle]))
                self._inspect_page(Scope(targets[middle:]))
                return
            if self._reminders.is_due(name := printable(str(targets[0])[:500])):
                error = as_error(fault, "Calico's check for drift")
                LOG.warning("Calico driver can't check %s: %s", name, error)
            self._table.note(dict.fromkeys(ids_in(page, KEY), KeyState.SET_ASIDE), ())

    def _record(self, page: Scope, changes: Collection[Change]) -> None:
        pending = pending_among(self._backends, (change.etcd_key for change in changes))
        wrong = [change for change in changes if change.etcd_key.key not in pending]
        found = dict.fromkeys(ids_in(page, KEY), KeyState.RIGHT)
        found |= dict.fromkeys(pending, KeyState.PENDING)
        found |= {change.etcd_key.key: KeyState.WRONG for change in wrong}
        unwanted = [change.etcd_key for change in wrong if change.action is Action.DELETE]
        self._table.note(found, self._orphans_among(unwanted))

    def _orphans_among(self, some_keys: Collection[EtcdKey]) -> set[str]:
        orphans: set[str] = set()
        for object_type in mirror.TYPES:
            if own := [each for each in some_keys if each.kind in object_type.kinds]:
                with self._backends.database.snapshot() as snapshot:
                    ids = {each.owner for each in own}
                    known = relations.existing(snapshot, object_type.table, ids)
                orphans.update(each.key for each in own if each.owner not in known)
        return orphans


class Watcher:
    """The leader's job, for one term. ``watch_store`` has a timeout that suits a watch."""

    def __init__(
        self,
        backends: Backends,
        watch_store: Store,
        marker: Marker,
        compactor: Compactor,
        term: Term,
        stop: threading.Event,
    ) -> None:
        self._keyspace = backends.keyspace
        self._watch_store = watch_store
        self._marker = marker
        self._compactor = compactor
        self._term = term
        self._inspector = Inspector(backends, stop)
        self._renames = Renames(backends, term.is_over)
        self._table = DriftTable(backends.database, backends.keyspace)
        self._chores = Throttle(CHORES_SECONDS)
        self._reminders = Throttle()
        self._feed: Feed | None = None
        self._history = History(0, 0)
        self._resets = self._gaps_covered = 0

    def step(self) -> None:
        """Work until nothing is due. While nothing is, most steps ask no server."""
        while not self._term.is_over():
            if self._chores.is_due() or not self._feed:
                self._do_chores()
            if not (self._feed and self._look_at_next(self._feed)):
                return

    def follow_renames(self) -> None:
        """Look for renamed projects. This is a job of its own, because Keystone may be slow."""
        if self._marker.compare().expected_state.unrepaired is not Side.DATABASE:
            self._renames.step()

    def _look_at_next(self, feed: Feed) -> bool:
        """Returns whether there was something to look at."""
        gaps, due = feed.gaps, feed.take_due(PAGE_SIZE)
        has_gap = gaps != self._gaps_covered
        if not ((due or has_gap) and self._is_judgeable(self._marker.compare().expected_state)):
            return False
        if has_gap:
            LOG.info("Calico driver checks all keys: etcd's changes were compacted, or too many")
            found = self._inspector.scan()
            self._renames.needs_scan = True
            if self._inspector.shows_a_wipe(found):
                self._marker.row.note_wiped(self._resets, found.revision)
                self._feed = None
                return True
            self._inspector.inspect_findings(found)
            self._gaps_covered = gaps
        self._inspector.inspect(due)
        feed.done()
        return True

    def _is_judgeable(self, state: DatabaseState) -> bool:
        """Whether a difference is drift. After a reset it isn't, until a full resync has run."""
        return state.unrepaired is Side.NEITHER and state.resets == self._resets

    def _do_chores(self) -> None:
        state = self._marker.row.read()
        feed = self._feed if self._feed and state.resets == self._resets else self._start(state)
        self._compactor.compact_if_large(self._history)
        checkpoint = feed.checkpoint(self._gaps_covered)
        if checkpoint and (checkpoint != state.checked_revision or not state.checked_at):
            self._marker.row.note_checked(state, checkpoint, self._history.size)
        if not self._is_judgeable(state):
            return
        self._table.forget_old()
        if still_wrong := self._table.to_look_at_again(PAGE_SIZE):
            self._inspector.inspect(still_wrong)
            for problem, cure in describe_wrong_keys(self._table.problems()):
                if self._reminders.is_due(cure):
                    LOG.error("Calico driver found drift: %s. To cure it, %s", problem, cure)

    def _start(self, state: DatabaseState) -> Feed:
        """Watch from the checkpoint. With none, the startup resync covers earlier changes."""
        revision = state.checked_revision or state.revision or self._watch_store.revision()
        self._history = History(revision, state.history_bytes)
        listeners = (self._history.add, self._renames.note)
        feed = Feed(self._watch_store, self._keyspace, revision, listeners)
        self._feed, self._resets, self._gaps_covered = feed, state.resets, 0

        def is_over(pause: float = 0) -> bool:
            return self._term.wait(pause) or feed is not self._feed

        follow = functools.partial(feed.follow, is_over)
        Job("watch for drift", follow, _RECONNECT_SECONDS).start(is_over)
        return feed
