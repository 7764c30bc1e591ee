"""The leader's job: look at each key of ours that has changed, and store how far that has got."""

import functools
import threading

from oslo_log import log

from networking_calico import background
from networking_calico.drift import messages
from networking_calico.drift.feed import Feed
from networking_calico.drift.inspector import Inspector
from networking_calico.drift.renames import Renames
from networking_calico.drift.table import DriftTable
from networking_calico.etcd.compaction import Compactor
from networking_calico.etcd.election import Term
from networking_calico.etcd.history import History
from networking_calico.etcd.store import Store
from networking_calico.mirror.object_type import Backends
from networking_calico.reconciler.scope import PAGE_SIZE
from networking_calico.recovery.marker import Marker
from networking_calico.recovery.marker_row import Side, State
from networking_calico.reminders import Reminders
from networking_calico.retry import repeat

LOG = log.getLogger(__name__)

STEP_SECONDS = 2
# How often to store the checkpoint, check the history's size, and look again at wrong keys.
CHORES_SECONDS = 10

_RECONNECT_SECONDS = 0.1


class Watcher:
    """For one term. ``watch_store`` gives up a silent connection; ``stop`` ends a scan."""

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
        self._chores = Reminders(CHORES_SECONDS)
        self._reminders = Reminders()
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
        """A step of its own, because Keystone may be slow."""
        if self._marker.peek().unrepaired is not Side.DATABASE:
            self._renames.step()

    def _look_at_next(self, feed: Feed) -> bool:
        """Returns whether there was something to look at."""
        gaps, due = feed.gaps, feed.take_due(PAGE_SIZE)
        has_gap = gaps != self._gaps_covered
        if not ((due or has_gap) and self._is_judgeable(self._marker.peek())):
            return False
        if has_gap:
            LOG.info("Calico driver checks all keys: etcd's changes were compacted, or too many")
            self._inspector.inspect_everything()
            self._gaps_covered, self._renames.needs_scan = gaps, True
        self._inspector.inspect(due)
        feed.done()
        return True

    def _is_judgeable(self, state: State) -> bool:
        """After a reset, one side is known to be old. A full resync has to come first."""
        return state.unrepaired is Side.NEITHER and state.resets == self._resets

    def _do_chores(self) -> None:
        state = self._marker.read()
        feed = self._feed if self._feed and state.resets == self._resets else self._start(state)
        self._compactor.compact_if_large(self._history)
        checkpoint = feed.checkpoint(self._gaps_covered)
        if checkpoint and (checkpoint != state.checked_revision or not state.checked_at):
            self._marker.note_checked(state, checkpoint, self._history.size)
        if not self._is_judgeable(state):
            return
        self._table.forget_old()
        if still_wrong := self._table.to_look_at_again(PAGE_SIZE):
            self._inspector.inspect(still_wrong)
            for problem, cure in messages.unrepaired(self._table.problems()):
                if self._reminders.is_due(cure):
                    LOG.error("Calico driver found drift: %s. To cure it, %s", problem, cure)

    def _start(self, state: State) -> Feed:
        """Go on from the checkpoint. With none, what came before is the startup resync's."""
        revision = state.checked_revision or state.revision or self._watch_store.revision()
        self._history = History(revision, state.history_bytes)
        listeners = (self._history.add, self._renames.note)
        feed = Feed(self._watch_store, self._keyspace, revision, listeners)
        self._feed, self._resets, self._gaps_covered = feed, state.resets, 0

        def is_over(pause: float = 0) -> bool:
            return self._term.wait(pause) or feed is not self._feed

        follow = functools.partial(feed.follow, is_over)
        background.start(repeat, "watch for drift", follow, _RECONNECT_SECONDS, is_over)
        return feed
