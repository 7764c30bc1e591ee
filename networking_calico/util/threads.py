"""Helpers for background work: daemon threads, back-off, and rate limits for log lines."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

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


def promptly(wait: Callable[[float], bool]) -> Callable[[float], bool]:
    """A ``wait`` for a job that must go on soon after any fault is cured, even an operator's."""
    return lambda pause: wait(min(pause, _LONGEST_OUTAGE_PAUSE_SECONDS))


def repeat(
    name: str, step: Callable[[], object], interval: float, wait: Callable[[float], bool]
) -> None:
    """Call ``step`` until ``wait`` returns true. After a failure, log it and back off."""
    pause, failures, last_complaint = 0.0, 0, None
    while not wait(pause):
        try:
            step()
        except Exception as error:
            complaint = str(error) if isinstance(error, Error) else repr(error)
            if complaint != last_complaint:
                if not isinstance(error, Error):
                    LOG.exception("Calico's %s met a bug", name)
                LOG.warning("Calico's %s will try again: %s", name, printable(complaint))
            failures, last_complaint = failures + 1, complaint
            if isinstance(error, UnavailableError):
                pause = back_off(failures)
            else:
                pause = back_off(failures, _LONGEST_PAUSE_SECONDS)
        else:
            if failures:
                LOG.info("Calico's %s works again", name)
            pause, failures, last_complaint = interval, 0, None


def until_done(name: str, step: Callable[[], object], wait: Callable[[float], bool]) -> None:
    """Like ``repeat``, but it ends as soon as ``step`` has succeeded."""
    done = threading.Event()

    def step_and_end() -> None:
        step()
        done.set()

    repeat(name, step_and_end, 0, lambda pause: done.is_set() or wait(pause))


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
