"""A base class for workers that start correctly on every Neutron from 24 to 29."""

import abc
import threading

from neutron import service
from neutron_lib import worker
from oslo_config import cfg
from oslo_service.service import ServiceBase

_STOP_SECONDS = 3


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
