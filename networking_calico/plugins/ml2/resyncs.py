"""The full resyncs that Neutron runs by itself: when it starts, and when etcd has lost writes."""

import json
import logging
import threading

from oslo_log import log

from networking_calico import background
from networking_calico.errors import StoppedError, UnavailableError
from networking_calico.pending.processor import new_row
from networking_calico.plugins.ml2.connections import Connections
from networking_calico.plugins.ml2.pending_work import PendingWork
from networking_calico.plugins.ml2.retry import repeat
from networking_calico.plugins.ml2.worker import ThreadWorker
from networking_calico.resets import last_resync, messages, monitor
from networking_calico.resets.marker import Side, State
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.report import Request, UnsettledError

LOG = log.getLogger(__name__)

_RENEW_CLAIM_SECONDS = 20
_NO_RESULT = (StoppedError, UnavailableError)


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
        if settings.recovery_resync:
            repeat("recovery resync", job.recover, monitor.STEP_SECONDS, stopping.wait)


class _Resyncs:
    """A step raises if its resync should be tried again. What a resync leaves is pending work."""

    def __init__(
        self, connections: Connections, pending_work: PendingWork, stopping: threading.Event
    ) -> None:
        self._connections = connections
        self._pending_work = pending_work
        self._stopping = stopping
        self._last_claimed = self._last_ended = 0  # resets, by their numbers
        self.has_started_up = False

    def start_up(self) -> None:
        state = self._connections.check_for_reset()
        if state.unrepaired is Side.DATABASE:
            LOG.error("Startup resync skipped: %s. %s", *messages.unrepaired(state))
        else:
            self._claim(state)
            self._resync("Startup", state)
        self.has_started_up = True

    def recover(self) -> None:
        state = self._connections.check_for_reset()
        # A resync that has ended without repairing the reset was refused, and would be again.
        if state.resets != self._last_ended and self._claim(state):
            self._resync("Recovery", state)

    def _claim(self, state: State) -> bool:
        """Whether etcd has a loss that is ours to repair. The first claim logs why."""
        if state.unrepaired is not Side.ETCD:
            return False
        if state.resets != self._last_claimed and self._connections.marker().claim_recovery():
            self._last_claimed = state.resets
            LOG.error("%s. Running a full resync", messages.loss(state))
        return state.resets == self._last_claimed

    def _resync(self, occasion: str, before: State) -> None:
        has_ended = threading.Event()
        if before.unrepaired is Side.ETCD:
            marker = self._connections.marker()
            # From here on a second loss is noticed, even while this resync runs.
            marker.advance()
            renewal = ("claim to the recovery", marker.extend_claim, _RENEW_CLAIM_SECONDS)
            background.start(repeat, *renewal, has_ended.wait)
        try:
            report = self._connections.resync(self._stopping).run(Request())
        finally:
            has_ended.set()
        has_run = isinstance(report.error, UnsettledError | None)
        if has_run:
            self._pending_work.add([new_row(target) for target in report.retry])
        if not isinstance(report.error, _NO_RESULT):
            where = (self._connections.database, self._connections.settings.keyspace)
            last_resync.record(*where, occasion.lower(), report.writes, report.error)
            if has_run:
                self._connections.marker().note_repaired(before.resets)
        if report.error and not (has_run or isinstance(report.error, RefusedError | StoppedError)):
            raise report.error
        self._last_ended = before.resets
        level = logging.ERROR if report.error else logging.INFO
        LOG.log(level, "%s resync result: %s", occasion, json.dumps(report.as_json()))
