"""Background work: daemon threads, jobs with back-off, and rate limits for log lines."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import cachetools
from oslo_log import log

from networking_calico.util.errors import Error, UnavailableError
from networking_calico.util.text import printable

T = TypeVar("T")
R = TypeVar("R")


LOG = log.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.5
# The back-off's cap during an outage is low, because the outage may end at any moment.
_LONGEST_OUTAGE_PAUSE_SECONDS = 5
# Any other error needs an operator, and each try may be costly, so its cap is higher.
_LONGEST_PAUSE_SECONDS = 60
_MOST_DOUBLINGS = 10
# A step with nothing to do succeeds even during an outage. So a job has recovered only when it has
# not failed for longer than any work is ever put off.
_CALM_SECONDS = 20
_REMINDER_SECONDS = 120


_MOST_CONDITIONS = 1000


def start(call: Callable[..., R], *args: object) -> Future[R]:
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(call(*args))
        except Exception as error:  # noqa: BLE001 - handed to whoever asks for the result
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def overlap(
    call: Callable[[T], R], items: Iterable[T], width: int
) -> Iterator[tuple[T, Future[R]]]:
    """Yield each item with its call, in order, keeping up to ``width`` calls under way."""
    under_way: deque[tuple[T, Future[R]]] = deque()
    for item in items:
        under_way.append((item, start(call, item)))
        if len(under_way) == width:
            yield under_way.popleft()
    yield from under_way


def back_off(failures: int, longest: float = _LONGEST_OUTAGE_PAUSE_SECONDS) -> float:
    """The seconds to wait after that many failures in a row."""
    return min(_FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, _MOST_DOUBLINGS), longest)


class Job(NamedTuple):
    """A step that is called again and again. After a failure it is logged, and backs off."""

    name: str  # in the log
    step: Callable[[], object]
    interval: float | None  # the seconds between steps; None ends the job at its first success
    longest_back_off: float = _LONGEST_PAUSE_SECONDS

    def start(self, wait: Callable[[float], bool]) -> Future[None]:
        return start(self.run, wait)

    def run(self, wait: Callable[[float], bool]) -> None:
        """``wait`` sleeps for some seconds, and returns true if the job is to end."""
        pause, failures, outage = 0.0, 0, _Outage(self.name)
        while not wait(pause):
            try:
                self.step()
            except Exception as error:  # noqa: BLE001 - a bug is logged, and tried again too
                outage.complain(error)
                failures += 1
                pause = back_off(failures, self.longest_back_off)
                if isinstance(error, UnavailableError):
                    pause = min(pause, _LONGEST_OUTAGE_PAUSE_SECONDS)
            else:
                outage.end_if_calm_for(0 if self.interval is None else _CALM_SECONDS)
                if self.interval is None:
                    return
                pause, failures = self.interval, 0


class _Outage:
    """Logs a job's failures as one complaint for each cause, reminders, and one recovery."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._reminders = Throttle(_REMINDER_SECONDS)
        self._failed_at: float | None = None

    def complain(self, error: Exception) -> None:
        self._failed_at = time.monotonic()
        complaint = str(error) if isinstance(error, Error) else repr(error)
        if self._reminders.is_due(complaint):
            if not isinstance(error, Error):
                LOG.error("Calico's %s met a bug", self._job, exc_info=error)
            LOG.warning("Calico's %s will try again: %s", self._job, printable(complaint))

    def end_if_calm_for(self, seconds: float) -> None:
        if self._failed_at is not None and time.monotonic() - self._failed_at >= seconds:
            LOG.info("Calico's %s works again", self._job)
            self._failed_at, self._reminders = None, Throttle(_REMINDER_SECONDS)


class Throttle:
    """Safe to share between threads."""

    def __init__(self, seconds: float = 600) -> None:
        self._lock = threading.Lock()
        self._said: cachetools.TTLCache[object, bool] = cachetools.TTLCache(
            _MOST_CONDITIONS, seconds
        )

    def is_due(self, *condition: object) -> bool:
        """True at most once in ``seconds`` for each condition."""
        with self._lock:
            is_due = condition not in self._said
            self._said.setdefault(condition, True)
        return is_due
