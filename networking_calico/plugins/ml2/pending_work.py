"""Pending work inside Neutron: where its rows are kept, and the threads that take them."""

import functools
import threading
from collections.abc import Collection

from oslo_log import log

from networking_calico import background
from networking_calico.etcd.store import Store
from networking_calico.pending.backlog_log import BacklogLog
from networking_calico.pending.budgets import Budgets
from networking_calico.pending.hooks import Hooks
from networking_calico.pending.processor import Processor
from networking_calico.pending.queue import Queue, Row, Share
from networking_calico.pending.taker import Taker
from networking_calico.plugins.ml2.connections import Connections, PerProcess
from networking_calico.plugins.ml2.retry import repeat
from networking_calico.plugins.ml2.status.ports import PortStatuses
from networking_calico.plugins.ml2.status.rebinds import RebindTaker
from networking_calico.plugins.ml2.worker import ThreadWorker
from networking_calico.resets import deaf_hosts, monitor
from networking_calico.resets.write_marker import WriteMarker
from networking_calico.resync.audit import SECURITY_GROUPS_OFF

LOG = log.getLogger(__name__)

_POLL_SECONDS = 0.5


class PendingWork:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._processor = PerProcess(self._new_processor)
        self._hooks = PerProcess(lambda: Hooks(self.processor()))

    def processor(self) -> Processor:
        return self._processor.get()

    def hooks(self) -> Hooks:
        return self._hooks.get()

    def add(self, rows: Collection[Row]) -> None:
        self.processor().queue.add(rows)

    def start_takers(self, stopping: threading.Event) -> None:
        processor, connections = self.processor(), self._connections
        store, keyspace = Store(connections.client()), connections.settings.keyspace
        statuses = PortStatuses(connections.database, store, keyspace, connections.check_for_reset)
        steps = {
            Share.SMALL: Taker(processor, Share.SMALL, stopping.is_set).step,
            Share.LARGE: Taker(processor, Share.LARGE, stopping.is_set).step,
            Share.STATUS: RebindTaker(processor, statuses, stopping).step,
        }
        for share, step in steps.items():
            background.start(repeat, share.value, step, _POLL_SECONDS, stopping.wait)

    def _new_processor(self) -> Processor:
        connections = self._connections
        database = connections.database
        parts = (connections.hook_reconciler(), Queue(database), Budgets(database), BacklogLog())
        return Processor(*parts, cover_writes=WriteMarker(connections.marker()).cover)


class PendingWorker(ThreadWorker):
    """Takes pending work and watches for resets. Every server has one, whoever leads."""

    def __init__(self, connections: Connections, pending_work: PendingWork) -> None:
        super().__init__("calico pending work")
        self._connections = connections
        self._pending_work = pending_work

    def run(self, stopping: threading.Event) -> None:
        connections = self._connections
        if not connections.settings.has_security_groups:
            LOG.warning("Calico driver warning for %s", SECURITY_GROUPS_OFF)
        both_sides = (connections.database, Store(connections.client()))
        find_deaf_hosts = functools.partial(
            deaf_hosts.find, *both_sides, connections.settings.keyspace
        )

        def wait(pause: float) -> bool:
            # A full etcd is often cured by a wipe, so there is no long back-off.
            return stopping.wait(min(pause, monitor.STEP_SECONDS))

        resets = monitor.Monitor(connections.marker(), find_deaf_hosts)
        background.start(repeat, "check for resets", resets.step, monitor.STEP_SECONDS, wait)
        # The first check drops the rows of a restored database, which must not be acted on.
        while not resets.has_checked.wait(_POLL_SECONDS):
            if stopping.is_set():
                return
        LOG.info("Calico driver takes pending work")
        self._pending_work.start_takers(stopping)
