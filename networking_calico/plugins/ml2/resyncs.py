"""The full resync that runs once when a Neutron server starts."""

import json
import logging
import threading

from oslo_log import log

from networking_calico.errors import StoppedError
from networking_calico.pending.processor import new_row
from networking_calico.plugins.ml2.connections import Connections
from networking_calico.plugins.ml2.pending_work import PendingWork
from networking_calico.plugins.ml2.retry import repeat
from networking_calico.plugins.ml2.worker import ThreadWorker
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.report import Request, UnsettledError

LOG = log.getLogger(__name__)


class StartupResyncWorker(ThreadWorker):
    """Tries until the resync has run. What that leaves over becomes pending work."""

    def __init__(self, connections: Connections, pending_work: PendingWork) -> None:
        super().__init__("calico startup resync")
        self._connections = connections
        self._pending_work = pending_work

    def run(self, stopping: threading.Event) -> None:
        done = threading.Event()

        def step() -> None:
            report = self._connections.resync(stopping).run(Request())
            if not isinstance(report.error, RefusedError | UnsettledError | StoppedError | None):
                raise report.error
            if not isinstance(report.error, StoppedError):
                self._pending_work.add([new_row(target) for target in report.retry])
            level = logging.ERROR if report.error else logging.INFO
            LOG.log(level, "Startup resync result: %s", json.dumps(report.as_json()))
            done.set()

        repeat("startup resync", step, 0, lambda pause: done.is_set() or stopping.wait(pause))
