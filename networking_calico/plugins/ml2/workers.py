"""The driver's three workers, and the jobs that each one starts."""

import abc
import contextlib
import functools
import os
import threading
from collections.abc import Callable

from neutron import service
from neutron_lib import worker
from oslo_config import cfg
from oslo_log import log
from oslo_service.service import ServiceBase

from networking_calico import wiring
from networking_calico.drift.detect import DETECT_STEP_SECONDS, Watcher
from networking_calico.drift.project_names import NAMES_STEP_SECONDS
from networking_calico.drift.repair import REPAIR_STEP_SECONDS, Repairer
from networking_calico.etcd.client import Gate, UnpairedError
from networking_calico.etcd.compaction import Compactor
from networking_calico.etcd.election import ELECTION_STEP_SECONDS, Election, Term
from networking_calico.etcd.store import Store
from networking_calico.felix.follower import Follower
from networking_calico.felix.ports import PortStatuses, RebindTaker
from networking_calico.pairing.monitor import Monitor
from networking_calico.pending.processor import Taker
from networking_calico.pending.table import Lane
from networking_calico.plugins.ml2 import corrections
from networking_calico.plugins.ml2.status_writes import StatusWrites
from networking_calico.resync.triggers import AutoResyncs
from networking_calico.resync.warnings import SECURITY_GROUPS_OFF
from networking_calico.util import threads
from networking_calico.util.errors import Error
from networking_calico.util.threads import promptly, repeat, until_done
from networking_calico.wiring import PendingWork, Wiring

_STOP_SECONDS = 3


LOG = log.getLogger(__name__)

_POLL_SECONDS = 0.5
# Short enough to try several of etcd's members within one lease.
_ELECTION_TIMEOUT_SECONDS = 2
_WATCH_SILENCE_SECONDS = 10
_COMPACTION_POLL_SECONDS = 5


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
    """Watches for resets, and takes pending work. Every server has one, whoever leads."""

    def run(self, stopping: threading.Event) -> None:
        processor, _, marker = self._pending_work()
        if not self._settings.has_security_groups:
            LOG.warning("Calico driver warning for %s", SECURITY_GROUPS_OFF)
        database, store = processor.backends.database, processor.backends.store
        monitor = Monitor(marker, processor.backends)
        threads.start(monitor.run, stopping)
        while not monitor.may_write:
            if stopping.wait(_POLL_SECONDS):
                return
        LOG.info("Calico driver takes pending work")
        neutron = StatusWrites()
        statuses = PortStatuses(database, store, self._settings.keyspace, marker, neutron)
        steps = {
            Lane.SMALL: Taker(processor, Lane.SMALL, stopping.is_set).step,
            Lane.LARGE: Taker(processor, Lane.LARGE, stopping.is_set).step,
            Lane.STATUS: RebindTaker(processor, statuses, neutron, stopping).step,
        }

        def if_allowed(step: Callable[[], None]) -> None:
            """Rows wait for the verdict, or for a server that has the right etcd."""
            if monitor.may_write:
                step()

        for share, step in steps.items():
            allowed = functools.partial(if_allowed, step)
            threads.start(repeat, share.value, allowed, _POLL_SECONDS, promptly(stopping.wait))


class ResyncWorker(_Worker):
    """Runs the resyncs that need no operator, and repairs drift."""

    def run(self, stopping: threading.Event) -> None:
        marker = self._pending_work().marker
        gate = Gate(marker.permit, wiring.PERMIT_SECONDS)
        if self._settings.recovery_resync:
            backends = self._wiring.backends(gate, wiring.FOR_DRIFT)
            step, wait = Repairer(backends, marker, stopping.is_set).step, promptly(stopping.wait)
            threads.start(repeat, "repair of drift", step, REPAIR_STEP_SECONDS, wait)
        backends = self._wiring.backends(gate, wiring.FOR_RESYNC, stopping)
        AutoResyncs(backends, marker, stopping).run()


class LeaderWorker(_Worker):
    """Stands for election, and runs the elected jobs while it leads."""

    def run(self, stopping: threading.Event) -> None:
        name = f"{self._settings.elector_name}:{os.getpid()}"
        gate = Gate(self._pending_work().marker.permit)
        client = self._wiring.client(gate, _ELECTION_TIMEOUT_SECONDS)
        election = Election(client, self._settings.keyspace.election_key, name)
        # Renewed on a thread of its own, so that a slow database can't cost the leader its lease.

        def renew() -> None:
            with contextlib.suppress(Error):  # The pending worker logs the same fault.
                gate.renew()

        threads.start(repeat, "permit", renew, wiring.PERMIT_SECONDS, stopping.wait)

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
        repeat("election", step, ELECTION_STEP_SECONDS, lambda pause: stopping.wait(min(pause, 1)))
        try:
            election.resign()
        except Error as error:
            LOG.warning("%s could not give up its lease, which will run out: %s", name, error)

    def _start_jobs(self, term: Term, gate: Gate, stopping: threading.Event) -> None:
        settings, (processor, _, marker) = self._settings, self._pending_work()
        database = processor.backends.database
        store = Store(self._wiring.client(gate, _WATCH_SILENCE_SECONDS))

        follower = Follower(settings, database, store, marker, StatusWrites(), term.is_over)
        threads.start(repeat, "status watch", follower.step, 0.1, term.wait)

        correct = functools.partial(corrections.correct_old_rows, database)
        threads.start(until_done, "check of floating IPs", correct, term.wait)

        compactor = Compactor(store, settings.compaction_period, settings.compaction_min_revisions)
        if settings.compaction_period:
            check = compactor.check_if_due
            threads.start(repeat, "compaction", check, _COMPACTION_POLL_SECONDS, term.wait)

        backends = self._wiring.backends(gate, wiring.FOR_DRIFT)
        jobs = Watcher(backends, store, marker, compactor, term, stopping)
        for name, step, interval, wait in (
            ("check for drift", jobs.step, DETECT_STEP_SECONDS, promptly(term.wait)),
            ("check of project names", jobs.follow_renames, NAMES_STEP_SECONDS, term.wait),
        ):
            threads.start(repeat, name, step, interval, wait)
