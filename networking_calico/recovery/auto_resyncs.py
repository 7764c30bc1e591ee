"""The full resyncs that Neutron runs by itself: when it starts, and when etcd has lost writes."""

import json
import logging
import threading

from oslo_log import log

from networking_calico import background
from networking_calico.errors import StoppedError
from networking_calico.mirror.object_type import Backends
from networking_calico.recovery import messages, monitor, repairs
from networking_calico.recovery.marker import Marker
from networking_calico.recovery.marker_row import Side, State
from networking_calico.resync.report import Request
from networking_calico.retry import repeat, until_done

LOG = log.getLogger(__name__)

_RENEW_LEASE_SECONDS = 20


class AutoResyncs:
    """Each step raises if its resync should be tried again."""

    def __init__(self, backends: Backends, marker: Marker, stopping: threading.Event) -> None:
        self._backends = backends
        self._marker = marker
        self._stopping = stopping
        # Resets, by their numbers.
        self._last_leased = self._last_ended = 0

    def run(self) -> None:
        settings, wait = self._backends.settings, self._stopping.wait
        if settings.startup_resync:
            until_done("startup resync", self._start_up, wait)
        if settings.recovery_resync:
            repeat("recovery resync", self._recover, monitor.STEP_SECONDS, wait)

    def _start_up(self) -> None:
        state = self._marker.require().state
        if state.unrepaired is Side.DATABASE:
            LOG.error("Startup resync skipped: %s. %s", *messages.unrepaired(state))
        else:
            self._lease_recovery(state)
            self._resync("Startup", state)

    def _recover(self) -> None:
        state = self._marker.require().state
        # Run one resync to its end for each reset. If the guard refused it, it would refuse again.
        if state.resets != self._last_ended and self._lease_recovery(state):
            self._resync("Recovery", state)

    def _lease_recovery(self, state: State) -> bool:
        """Whether etcd has lost writes, and this server is the one to repair that."""
        if state.unrepaired is not Side.ETCD:
            return False
        if state.resets != self._last_leased and self._marker.lease_recovery():
            self._last_leased = state.resets
            LOG.error("%s. Running a full resync", messages.loss(state))
        return state.resets == self._last_leased

    def _resync(self, occasion: str, before: State) -> None:
        has_ended = threading.Event()
        if before.unrepaired is Side.ETCD:
            # From here on a second loss is noticed, even while this resync runs.
            self._marker.advance()
            renewal = ("lease on the recovery", self._marker.renew_lease, _RENEW_LEASE_SECONDS)
            background.start(repeat, *renewal, has_ended.wait)
        try:
            report = repairs.new_resync(
                self._backends, Request(), self._stopping, lambda: before
            ).run()
        finally:
            has_ended.set()
        repairs.record(self._backends, self._marker, occasion.lower(), before, report)
        is_final = report.ran_to_its_end or report.refused or isinstance(report.error, StoppedError)
        if report.error and not is_final:
            raise report.error
        self._last_ended = before.resets
        level = logging.ERROR if report.error else logging.INFO
        LOG.log(level, "%s resync result: %s", occasion, json.dumps(report.as_json()))
