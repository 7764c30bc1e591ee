"""The full resync that runs once when a Neutron server starts."""

import json
import logging
import threading

from networking_calico.errors import Error, StoppedError
from networking_calico.plugins.ml2.connections import Connections
from networking_calico.plugins.ml2.worker import ThreadWorker, repeat
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.reconciler import Reconciler, UnsettledError
from networking_calico.resync.scope import Scope

LOG = logging.getLogger(__name__)

_PORTS_PER_KEYSTONE_RETRY = 900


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
        self._unlabelled: list[str] | None = None  # None until the resync has run

    @property
    def is_done(self) -> bool:
        return self._unlabelled == []

    def step(self) -> None:
        if self._unlabelled is None:
            self._unlabelled = self._resync()
        else:
            self._add_labels(self._unlabelled)

    def _resync(self) -> list[str]:
        reconciler = self._connections.resync_reconciler(self._stopping)
        result = reconciler.run(Scope(everything=True))
        if not isinstance(result.error, RefusedError | UnsettledError | StoppedError | None):
            raise result.error
        level = logging.ERROR if result.error else logging.INFO
        LOG.log(level, "Startup resync result: %s", json.dumps(result.as_json()))
        return [] if result.refused else sorted(result.awaiting_keystone)

    def _add_labels(self, port_ids: list[str]) -> None:
        self._for_labels = self._for_labels or self._connections.hook_reconciler()
        some = frozenset(port_ids[-_PORTS_PER_KEYSTONE_RETRY:])
        result = self._for_labels.run(Scope(ports=some))
        if result.error or result.awaiting_keystone:
            raise result.error or Error("it is waiting for Keystone, to write project labels")
        del port_ids[-_PORTS_PER_KEYSTONE_RETRY:]
