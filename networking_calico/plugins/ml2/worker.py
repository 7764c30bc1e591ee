"""A worker that every release from 24 to 29 starts, and the loop that keeps a job alive."""

import abc
import logging
import threading
from collections.abc import Callable

from neutron import service
from neutron_lib import worker
from oslo_config import cfg

from networking_calico.errors import Error, UnavailableError
from networking_calico.model.text import printable

LOG = logging.getLogger(__name__)

_STOP_SECONDS = 3
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_OUTAGE_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 60


class ThreadWorker(worker.BaseWorker):
    """Runs ``run`` on a thread.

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


def repeat(
    name: str, step: Callable[[], object], interval: float, wait: Callable[[float], bool]
) -> None:
    """Call ``step`` until ``wait`` returns true. After a failure, log it and back off.

    An outage may end at any moment, so it is tried again soon. Any other fault waits for an
    operator, and each try may be costly, so the pause grows to a minute.
    """
    pause, back_off = 0.0, _FIRST_PAUSE_SECONDS
    last_complaint = None
    while not wait(pause):
        try:
            step()
        except Exception as error:
            complaint = str(error) if isinstance(error, Error) else repr(error)
            if complaint != last_complaint:
                if not isinstance(error, Error):
                    LOG.exception("Calico's %s met a bug", name)
                LOG.warning("Calico's %s will try again: %s", name, printable(complaint))
            is_outage = isinstance(error, UnavailableError)
            pause = min(
                back_off, _LONGEST_OUTAGE_PAUSE_SECONDS if is_outage else _LONGEST_PAUSE_SECONDS
            )
            back_off, last_complaint = 2 * pause, complaint
        else:
            if last_complaint is not None:
                LOG.info("Calico's %s works again", name)
            pause, back_off, last_complaint = interval, _FIRST_PAUSE_SECONDS, None


def _process_count() -> int:
    """1 asks for a process of our own, but neutron-periodic-workers 25 to 28 drops such workers.

    0 is launched everywhere, and on 27 and 28 gets its own process all the same.
    """
    launches_processes = (
        cfg.CONF.prog == "neutron-server"
        or not hasattr(service, "start_periodic_workers")
        or hasattr(service, "_prepare_periodic_workers")
    )
    return int(launches_processes)
