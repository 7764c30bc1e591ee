"""The full resync that runs once when a Neutron server starts."""

import json
import logging
import threading

from networking_calico.errors import Error, StoppedError
from networking_calico.plugins.ml2.connections import Connections
from networking_calico.plugins.ml2.worker import ThreadWorker, repeat
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.pages import Work
from networking_calico.resync.reconciler import Reconciler
from networking_calico.resync.report import Request, UnsettledError
from networking_calico.resync.scope import Scope, Target, TargetKind

LOG = logging.getLogger(__name__)


class StartupResyncWorker(ThreadWorker):
    def __init__(self, connections: Connections) -> None:
        super().__init__("calico startup resync")
        self._connections = connections

    def run(self, stopping: threading.Event) -> None:
        job = _StartupResync(self._connections, stopping)
        repeat("startup resync", job.step, 0, lambda pause: job.is_done or stopping.wait(pause))


class _StartupResync:
    """Tries until it has run. Then it finishes what Keystone's silence left undone."""

    def __init__(self, connections: Connections, stopping: threading.Event) -> None:
        self._connections = connections
        self._stopping = stopping
        self._for_labels: Reconciler | None = None
        self._unlabelled: list[Target] | None = None  # None until the resync has run

    @property
    def is_done(self) -> bool:
        return self._unlabelled == []

    def step(self) -> None:
        if self._unlabelled is None:
            self._unlabelled = self._resync()
        else:
            self._add_labels(self._unlabelled)

    def _resync(self) -> list[Target]:
        report = self._connections.resync(self._stopping).run(Request())
        if not isinstance(report.error, RefusedError | UnsettledError | StoppedError | None):
            raise report.error
        level = logging.ERROR if report.error else logging.INFO
        LOG.log(level, "Startup resync result: %s", json.dumps(report.as_json()))
        return [each for each in report.retry if each.kind is TargetKind.PORTS_OF_PROJECT]

    def _add_labels(self, projects: list[Target]) -> None:
        reconciler = self._for_labels = self._for_labels or self._connections.hook_reconciler()
        work = Work.of(reconciler.reader.expand(Scope(projects[-1:])))
        for page in work.pages(reconciler.keyspace, {}):
            if (outcome := reconciler.reconcile(page)).retry:
                raise outcome.error or Error("it is waiting for Keystone, to write project labels")
        del projects[-1]
