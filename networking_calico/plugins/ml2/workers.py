"""The driver's three workers, and every job that they run in the background.

Each ``Job`` gives its name in the log, its step, the seconds between steps, and its longest
back-off. Those of ``LeaderWorker._elected_jobs`` run on the leader alone, the rest on every server.
"""

import abc
import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Callable

from neutron import service
from neutron_lib import worker
from oslo_config import cfg
from oslo_log import log
from oslo_service.service import ServiceBase

from networking_calico import wiring
from networking_calico.drift.detect import Watcher
from networking_calico.drift.project_names import NAMES_STEP_SECONDS
from networking_calico.drift.repair import Repairer
from networking_calico.etcd.client import Gate, UnpairedError
from networking_calico.etcd.compaction import Compactor
from networking_calico.etcd.election import ELECTION_STEP_SECONDS, Election, Term
from networking_calico.etcd.store import Store
from networking_calico.felix.follower import Follower
from networking_calico.felix.ports import PortStatuses, RebindTaker
from networking_calico.pairing.monitor import Monitor
from networking_calico.pending.table import Lane
from networking_calico.pending.takers import Dispatcher, Taker
from networking_calico.plugins.ml2 import corrections
from networking_calico.plugins.ml2.status_writes import StatusWrites
from networking_calico.resync.triggers import AutoResyncs
from networking_calico.resync.warnings import SECURITY_GROUPS_OFF
from networking_calico.util.errors import Error
from networking_calico.util.threads import Job
from networking_calico.wiring import PendingWork, Wiring

_STOP_SECONDS = 3


LOG = log.getLogger(__name__)

# The longest back-off of a job that must go on soon after any fault is cured, even an operator's.
_SOON = 5
# Short enough to try several of etcd's members within one lease.
_ELECTION_TIMEOUT_SECONDS = 2
_WATCH_SILENCE_SECONDS = 10
# A server leads only if its database has taken a write as recently as this.
_DATABASE_SILENCE_SECONDS = 15


class ThreadWorker(worker.BaseWorker, ServiceBase):
    """A service for oslo.service's launchers, which runs ``run`` on a thread.

    Depending on the release, ``wait`` comes before ``start`` or never, and ``start`` may come again
    after ``stop``.
    """

    def __init__(self, description: str) -> None:
        super().__init__(_process_count(), cfg.CONF.setproctitle, desc=description)
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    @abc.abstractmethod
    def run(self, stopping: threading.Event) -> None:
        """Work until done, or until ``stopping`` is set. This must not raise."""

    def start(self, name: str = "neutron-server", desc: str | None = None) -> None:
        super().start(name, desc)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self.run, args=(self._stopping,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join(_STOP_SECONDS)

    def wait(self) -> None:
        """The launcher keeps the process alive without our help."""

    def reset(self) -> None:
        """No option of ours can change without a restart."""


def _process_count() -> int:
    """1, for a process of our own, where the launcher supports that; otherwise 0.

    neutron-periodic-workers 25 to 28 never starts a worker that asks for 1. Every release starts
    one that asks for 0, and 27 and 28 give it its own process anyway.
    """
    launches_processes = (
        cfg.CONF.prog == "neutron-server"
        or not hasattr(service, "start_periodic_workers")
        or hasattr(service, "_prepare_periodic_workers")
    )
    return int(launches_processes)


class _Worker(ThreadWorker):
    def __init__(self, description: str, wired: Wiring, work: Callable[[], PendingWork]) -> None:
        super().__init__(description)
        self._wiring = wired
        self._settings = wired.settings
        self._pending_work = work


class PendingWorker(_Worker):
    """Watches for resets, and takes pending work."""

    def run(self, stopping: threading.Event) -> None:
        processor, _, marker = self._pending_work()
        if not self._settings.has_security_groups:
            LOG.warning("Calico driver warning for %s", SECURITY_GROUPS_OFF)
        monitor = Monitor(marker, processor.backends)
        # A short back-off, because operators often wipe a failing etcd, and that must be noticed.
        Job("check for resets", monitor.step, 2, 2).start(stopping.wait)
        while not monitor.may_write:
            if stopping.wait(0.5):
                return

        LOG.info("Calico driver takes pending work")
        neutron = StatusWrites()
        statuses = PortStatuses(processor.backends, marker, neutron)
        dispatcher = Dispatcher(processor.table, lambda: monitor.may_write)
        lanes = {
            Lane.SMALL: Taker(processor, Lane.SMALL, stopping.is_set).step,
            Lane.LARGE: Taker(processor, Lane.LARGE, stopping.is_set).step,
            Lane.STATUS: RebindTaker(processor, statuses, neutron, stopping).step,
        }
        release = functools.partial(processor.table.release_rows_from_backup, marker.is_resynced)
        for job in (
            Job("search for pending work", dispatcher.poll, 1, _SOON),
            Job("release of restored rows", release, 15),
            Job("summary of the backlog", processor.sum_up, 5, _SOON),
            *(Job(each.value, dispatcher.when_woken(each, lanes[each]), 0, _SOON) for each in Lane),
        ):
            job.start(stopping.wait)


class ResyncWorker(_Worker):
    """Runs the resyncs that need no operator, and repairs drift."""

    def run(self, stopping: threading.Event) -> None:
        marker = self._pending_work().marker
        gate = Gate(marker.permit_to_repair, wiring.PERMIT_SECONDS)
        repairer = Repairer(self._wiring.backends(gate, wiring.FOR_DRIFT), marker, stopping.is_set)
        backends = self._wiring.backends(gate, wiring.FOR_RESYNC, stopping)
        resyncs = AutoResyncs(backends, marker, stopping)
        if self._settings.recovery_resync:
            Job("repair of drift", repairer.step, 2, _SOON).start(stopping.wait)
        # These two share a thread, so that a server never runs two resyncs at once.
        if self._settings.startup_resync:
            Job("startup resync", resyncs.start_up, None).run(stopping.wait)
        if self._settings.recovery_resync:
            Job("recovery resync", resyncs.recover, 2).run(stopping.wait)


class LeaderWorker(_Worker):
    """Stands for election, and runs the elected jobs while it leads."""

    def run(self, stopping: threading.Event) -> None:
        name = f"{self._settings.elector_name}:{os.getpid()}"
        marker, keyspace = self._pending_work().marker, self._settings.keyspace
        gate, wrote_at = Gate(marker.permit), -math.inf
        client = self._wiring.client(gate, _ELECTION_TIMEOUT_SECONDS)
        election = Election(client, keyspace.election_key, name)

        def renew_permit() -> None:
            with contextlib.suppress(Error):  # The pending worker logs the same fault.
                gate.renew()

        def try_a_write() -> None:
            nonlocal wrote_at
            marker.row.try_a_write()
            wrote_at = time.monotonic()

        def stand() -> None:
            if time.monotonic() - wrote_at > _DATABASE_SILENCE_SECONDS:
                election.wait_for_database(keyspace.waiting_key)
                return
            try:
                term = election.step()
            except UnpairedError:
                election.resign("its database may not use this etcd")
                raise
            if term:
                try:
                    for job in self._elected_jobs(term, gate, stopping):
                        job.start(term.wait)
                except Exception:
                    term.end()
                    raise

        LOG.info("%s stands for election", name)
        # On threads of their own, so that a database which is only slow costs no leader its lease.
        Job("check of the database", try_a_write, 6, _SOON).start(stopping.wait)
        Job("permit", renew_permit, wiring.PERMIT_SECONDS).start(stopping.wait)
        # A leader can't afford a long pause between two tries to renew its lease.
        Job("election", stand, ELECTION_STEP_SECONDS, 1).run(stopping.wait)
        try:
            election.resign()
        except Error as error:
            LOG.warning("%s could not give up its lease, which will run out: %s", name, error)

    def _elected_jobs(self, term: Term, gate: Gate, stopping: threading.Event) -> list[Job]:
        settings, (processor, _, marker) = self._settings, self._pending_work()
        store = Store(self._wiring.client(gate, _WATCH_SILENCE_SECONDS))
        watching = processor.backends._replace(store=store)
        follower = Follower(watching, marker, StatusWrites(), term.is_over)
        compactor = Compactor(store, settings.compaction_period, settings.compaction_min_revisions)
        backends = self._wiring.backends(gate, wiring.FOR_DRIFT)
        watcher = Watcher(backends, store, marker, compactor, term, stopping)
        correct_old_rows = functools.partial(corrections.correct_old_rows, watching.database)
        return [
            *follower.jobs(),
            Job("check of floating IPs", correct_old_rows, None),
            Job("check for drift", watcher.step, 1, _SOON),
            Job("check of project names", watcher.follow_renames, NAMES_STEP_SECONDS),
            *([Job("compaction", compactor.check_if_due, 5)] if settings.compaction_period else []),
        ]
