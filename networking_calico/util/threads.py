"""Background work: daemon threads, jobs with back-off, and rate limits for log lines."""

import threading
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
        pause, failures, last_complaint = 0.0, 0, None
        while not wait(pause):
            try:
                self.step()
            except Exception as error:
                complaint = str(error) if isinstance(error, Error) else repr(error)
                if complaint != last_complaint:
                    if not isinstance(error, Error):
                        LOG.exception("Calico's %s met a bug", self.name)
                    LOG.warning("Calico's %s will try again: %s", self.name, printable(complaint))
                failures, last_complaint = failures + 1, complaint
                pause = back_off(failures, self.longest_back_off)
                if isinstance(error, UnavailableError):
                    pause = min(pause, _LONGEST_OUTAGE_PAUSE_SECONDS)
            else:
                if failures:
                    LOG.info("Calico's %s works again", self.name)
                if self.interval is None:
                    return
                pause, failures, last_complaint = self.interval, 0, None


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
