"""The full resyncs that Neutron runs by itself: when it starts, and when etcd has lost writes."""

import json
import logging
import threading

from oslo_log import log

from networking_calico.errors import StoppedError, UnavailableError
from networking_calico.pending.processor import new_row
from networking_calico.plugins.ml2.connections import Connections
from networking_calico.plugins.ml2.pending_work import PendingWork
from networking_calico.plugins.ml2.retry import repeat
from networking_calico.plugins.ml2.worker import ThreadWorker
from networking_calico.resets import last_resync, messages, monitor
from networking_calico.resets.marker import Marker, Side
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.report import Request, UnsettledError

LOG = log.getLogger(__name__)


class ResyncWorker(ThreadWorker):
    def __init__(self, connections: Connections, pending_work: PendingWork) -> None:
        super().__init__("calico resync")
        self._connections = connections
        self._pending_work = pending_work

    def run(self, stopping: threading.Event) -> None:
        settings = self._connections.settings
        job = _Resyncs(self._connections, self._pending_work, stopping)
        if settings.startup_resync:
            repeat(
                "startup resync", job.start_up, 0, lambda s: job.has_started_up or stopping.wait(s)
            )
        if settings.recovery_resync and self._connections.has_tables:
            repeat("recovery resync", job.recover, monitor.STEP_SECONDS, stopping.wait)


class _Resyncs:
    """A step raises if its resync should be tried again. What a resync leaves is pending work."""

    def __init__(
        self, connections: Connections, pending_work: PendingWork, stopping: threading.Event
    ) -> None:
        self._connections = connections
        self._pending_work = pending_work
        self._stopping = stopping
        self._marker: Marker | None = connections.marker() if connections.has_tables else None
        self._last_claimed = self._last_ended = 0  # resets, by their numbers
        self.has_started_up = False

    def start_up(self) -> None:
        state = self._marker and self._marker.check()
        if state and state.unrepaired is Side.DATABASE:
            LOG.error("Startup resync skipped: %s. %s", *messages.unrepaired(state))
        elif self._marker and state and state.unrepaired is Side.ETCD:
            self._marker.claim_recovery()
            self._resync("Startup", state.resets, because=messages.loss(state))
        else:
            self._resync("Startup", state.resets if state else 0)
        self.has_started_up = True

    def recover(self) -> None:
        state = self._marker and self._marker.check()
        if not (self._marker and state) or state.unrepaired is not Side.ETCD:
            return
        if state.resets == self._last_ended:
            return  # The guard refused, and would again.
        if state.resets == self._last_claimed:
            self._resync("Recovery", state.resets)
        elif self._marker.claim_recovery():
            self._last_claimed = state.resets
            self._resync("Recovery", state.resets, because=messages.loss(state))

    def _resync(self, occasion: str, resets: int, because: str = "") -> None:
        if because:
            LOG.error("%s. Running a full resync", because)
        if self._marker and resets:
            # From here on a second loss is noticed, even while this resync runs.
            self._marker.advance()
        report = self._connections.resync(self._stopping).run(Request())
        if self._marker and not isinstance(report.error, StoppedError | UnavailableError):
            where = (self._connections.database, self._connections.settings.keyspace)
            last_resync.record(*where, occasion.lower(), report.writes, report.error)
        if not isinstance(report.error, RefusedError | UnsettledError | StoppedError | None):
            raise report.error
        if not isinstance(report.error, RefusedError | StoppedError):
            self._pending_work.add([new_row(target) for target in report.retry])
            if self._marker:
                self._marker.note_repaired(resets)
        self._last_ended = resets
        level = logging.ERROR if report.error else logging.INFO
        LOG.log(level, "%s resync result: %s", occasion, json.dumps(report.as_json()))
