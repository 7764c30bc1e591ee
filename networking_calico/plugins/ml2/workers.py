"""The driver's three workers, and the jobs that each one starts."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable

from oslo_log import log

from networking_calico import background, wiring
from networking_calico.drift import renames, repairer, watcher
from networking_calico.drift.repairer import Repairer
from networking_calico.drift.watcher import Watcher
from networking_calico.errors import Error
from networking_calico.etcd.compaction import Compactor
from networking_calico.etcd.election import STEP_SECONDS, Election, Term
from networking_calico.etcd.gate import Gate, UnpairedError
from networking_calico.etcd.store import Store
from networking_calico.pending.table import Share
from networking_calico.pending.taker import Taker
from networking_calico.plugins.ml2 import corrections
from networking_calico.plugins.ml2.status_writes import StatusWrites
from networking_calico.plugins.ml2.thread_worker import ThreadWorker
from networking_calico.recovery.auto_resyncs import AutoResyncs
from networking_calico.recovery.monitor import Monitor
from networking_calico.resync.audit import SECURITY_GROUPS_OFF
from networking_calico.retry import promptly, repeat, until_done
from networking_calico.status.follower import Follower
from networking_calico.status.port_statuses import PortStatuses
from networking_calico.status.rebinds import RebindTaker
from networking_calico.wiring import PendingWork, Wiring

LOG = log.getLogger(__name__)

_POLL_SECONDS = 0.5
# Short enough to try several of etcd's members within one lease.
_ELECTION_TIMEOUT_SECONDS = 2
_WATCH_SILENCE_SECONDS = 10
_COMPACTION_POLL_SECONDS = 5


class _Worker(ThreadWorker):
    def __init__(self, description: str, wired: Wiring, work: Callable[[], PendingWork]) -> None:
        super().__init__(description)
        self._wiring = wired
        self._settings = wired.settings
        self._pending_work = work


class PendingWorker(_Worker):
    """Watches for resets, and takes pending work. Every server has one, whoever leads."""

    def run(self, stopping: threading.Event) -> None:
        processor, _, marker = self._pending_work()
        if not self._settings.has_security_groups:
            LOG.warning("Calico driver warning for %s", SECURITY_GROUPS_OFF)
        database, store = processor.backends.database, processor.backends.store
        monitor = Monitor(marker, processor.backends)
        background.start(monitor.run, stopping)
        while not monitor.may_write:
            if stopping.wait(_POLL_SECONDS):
                return
        LOG.info("Calico driver takes pending work")
        neutron = StatusWrites()
        statuses = PortStatuses(database, store, self._settings.keyspace, marker.peek, neutron)
        steps = {
            Share.SMALL: Taker(processor, Share.SMALL, stopping.is_set).step,
            Share.LARGE: Taker(processor, Share.LARGE, stopping.is_set).step,
            Share.STATUS: RebindTaker(processor, statuses, neutron, stopping).step,
        }

        def if_allowed(step: Callable[[], None]) -> None:
            """Rows wait for the verdict, or for a server that has the right etcd."""
            if monitor.may_write:
                step()

        for share, step in steps.items():
            allowed = functools.partial(if_allowed, step)
            background.start(repeat, share.value, allowed, _POLL_SECONDS, promptly(stopping.wait))


class ResyncWorker(_Worker):
    """Runs the resyncs that need no operator, and repairs drift."""

    def run(self, stopping: threading.Event) -> None:
        marker = self._pending_work().marker
        gate = Gate(marker.permit, wiring.PERMIT_SECONDS)
        if self._settings.recovery_resync:
            backends = self._wiring.gated_backends(wiring.FOR_DRIFT, gate)
            step, wait = Repairer(backends, marker, stopping.is_set).step, promptly(stopping.wait)
            background.start(repeat, "repair of drift", step, repairer.STEP_SECONDS, wait)
        backends = self._wiring.gated_backends(wiring.FOR_RESYNC, gate, stopping)
        AutoResyncs(backends, marker, stopping).run()


class LeaderWorker(_Worker):
    """Stands for election, and runs the elected jobs while it leads."""

    def run(self, stopping: threading.Event) -> None:
        name = f"{self._settings.elector_name}:{os.getpid()}"
        client = self._wiring.client(_ELECTION_TIMEOUT_SECONDS)
        election = Election(client, self._settings.keyspace.election_key, name)
        # Renewed on a thread of its own, so that a slow database can't cost the leader its lease.
        client.gate = gate = Gate(self._pending_work().marker.permit)

        def renew() -> None:
            with contextlib.suppress(Error):  # The pending worker logs the same fault.
                gate.renew()

        background.start(repeat, "permit", renew, wiring.PERMIT_SECONDS, stopping.wait)

        def step() -> None:
            try:
                term = election.step()
            except UnpairedError:
                election.resign("its database may not use this etcd")
                raise
            if term:
                try:
                    self._start_jobs(term, gate, stopping)
                except Exception:
                    term.end()
                    raise

        LOG.info("%s stands for election", name)
        # A leader can't afford a long pause between two tries to renew.
        repeat("election", step, STEP_SECONDS, lambda pause: stopping.wait(min(pause, 1)))
        try:
            election.resign()
        except Error as error:
            LOG.warning("%s could not give up its lease, which will run out: %s", name, error)

    def _start_jobs(self, term: Term, gate: Gate, stopping: threading.Event) -> None:
        settings, (processor, _, marker) = self._settings, self._pending_work()
        database = processor.backends.database
        store = Store(self._wiring.client(_WATCH_SILENCE_SECONDS))
        store.client.gate = gate

        follower = Follower(settings, database, store, marker.peek, StatusWrites(), term.is_over)
        background.start(repeat, "status watch", follower.step, 0.1, term.wait)

        correct = functools.partial(corrections.correct_old_rows, database)
        background.start(until_done, "check of floating IPs", correct, term.wait)

        compactor = Compactor(store, settings.compaction_period, settings.compaction_min_revisions)
        if settings.compaction_period:
            check = compactor.check_if_due
            background.start(repeat, "compaction", check, _COMPACTION_POLL_SECONDS, term.wait)

        backends = self._wiring.gated_backends(wiring.FOR_DRIFT, gate)
        jobs = Watcher(backends, store, marker, compactor, term, stopping)
        for name, step, interval, wait in (
            ("check for drift", jobs.step, watcher.STEP_SECONDS, promptly(term.wait)),
            ("check of project names", jobs.follow_renames, renames.STEP_SECONDS, term.wait),
        ):
            background.start(repeat, name, step, interval, wait)
