"""Work that waits by name: a queue with a pool of writer threads, and a batch."""

import dataclasses
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from oslo_log import log

from networking_calico.util.errors import Error, UnavailableError
from networking_calico.util.text import printable
from networking_calico.util.threads import back_off

LOG = log.getLogger(__name__)

T = TypeVar("T")

_TICK_SECONDS = 0.25
_BEHIND_SECONDS = 10
_WARN_EVERY_SECONDS = 60


class NameBatch:
    """Gathers names from any thread. Each ``step`` hands over all that have come since the last.

    They are kept through an outage. Any other error drops them, so that one bad name can't hold up
    all the others for ever.
    """

    def __init__(self, handle: Callable[[Collection[str]], object]) -> None:
        self._handle = handle
        self._lock = threading.Lock()
        self._names: set[str] = set()

    def add(self, *names: str) -> None:
        with self._lock:
            self._names.update(names)

    def step(self) -> None:
        with self._lock:
            names, self._names = self._names, set()
        try:
            if names:
                self._handle(names)
        except UnavailableError:
            self.add(*names)
            raise


@dataclasses.dataclass
class _Item(Generic[T]):
    value: T
    since: float
    failures: int = 0
    retry_at: float = 0


class WorkQueue(Generic[T]):
    """Items with the same name are merged, and never handled by two threads at once.

    A name that is added while in progress runs again afterwards. Live events go before a
    snapshot's. A failure is retried with back-off until ``is_over``. ``needs`` names the servers
    that ``handle`` may wait for, for the warning about a stuck write.
    """

    def __init__(
        self,
        name: str,
        needs: str,
        handle: Callable[[str, T], object],
        merge: Callable[[T, T], T],
        threads: int,
        is_over: Callable[[], bool],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._name = name
        self._needs = needs
        self._handle = handle
        self._merge = merge  # takes the older value first
        self._unstarted = [self._watch_writers, *[self._run] * threads]
        self._is_over = is_over
        self._clock = clock
        self._changed = threading.Condition()
        self._live: OrderedDict[str, _Item[T]] = OrderedDict()
        self._from_snapshot: OrderedDict[str, _Item[T]] = OrderedDict()
        self._failed: dict[str, _Item[T]] = {}
        self._in_progress: dict[str, float] = {}  # when each began, the oldest first
        self._next_retry_scan = self._next_warning = clock()

    def add(self, name: str, value: T, *, live: bool = True) -> None:
        with self._changed:
            queue = self._live if live or name in self._live else self._from_snapshot
            item = queue.get(name) or self._from_snapshot.pop(name, None)
            if item := item or self._failed.pop(name, None):
                item.value = self._merge(item.value, value)
            queue[name] = item or _Item(value, self._clock())
            while self._unstarted:
                threading.Thread(target=self._unstarted.pop(), name=self._name, daemon=True).start()
            self._changed.notify()

    def _run(self) -> None:
        while taken := self._take():
            name, item = taken
            try:
                self._handle(name, item.value)
            except Exception as error:  # noqa: BLE001 - Neutron's errors have no common base
                failure: Exception | None = error
            else:
                failure = None
            if failure and not item.failures:
                LOG.warning(
                    "Will try again to write the %s of %s: %s",
                    self._name,
                    printable(name),
                    printable(str(failure)),
                    exc_info=None if isinstance(failure, Error) else failure,
                )
            self._finish(name, item if failure else None)

    def _take(self) -> tuple[str, _Item[T]] | None:
        with self._changed:
            while not self._is_over():
                self._requeue_failed()
                for queue in (self._live, self._from_snapshot):
                    name = next((each for each in queue if each not in self._in_progress), None)
                    if name is not None:
                        self._in_progress[name] = self._clock()
                        return name, queue.pop(name)
                self._changed.wait(_TICK_SECONDS)
        return None

    def _finish(self, name: str, failed: _Item[T] | None) -> None:
        with self._changed:
            seconds = self._clock() - self._in_progress.pop(name)
            if seconds >= _BEHIND_SECONDS and failed is None:
                LOG.info("Wrote the %s of %s after %d s", self._name, printable(name), seconds)
            if failed is None:
                return
            if newer := self._live.get(name) or self._from_snapshot.get(name):
                newer.value = self._merge(failed.value, newer.value)
                return
            failed.failures += 1
            failed.retry_at = self._clock() + back_off(failed.failures)
            self._failed[name] = failed

    def _requeue_failed(self) -> None:
        if (now := self._clock()) >= self._next_retry_scan:
            self._next_retry_scan = now + _TICK_SECONDS
            for name in [name for name, item in self._failed.items() if item.retry_at <= now]:
                self._live[name] = self._failed.pop(name)

    def _watch_writers(self) -> None:
        """Warn of stuck or slow writes, from its own thread since every writer may be blocked."""
        while not self._is_over():
            with self._changed:
                now = self._clock()
                complaint = self._complaint(now) if now >= self._next_warning else None
            if complaint:
                self._next_warning = now + _WARN_EVERY_SECONDS
                LOG.warning("%s", complaint)
            time.sleep(_TICK_SECONDS)

    def _complaint(self, now: float) -> str | None:
        queues = (self._live, self._from_snapshot, self._failed)
        waiting = sum(map(len, queues))
        name, began = next(iter(self._in_progress.items()), ("", now))
        if now - began >= _BEHIND_SECONDS:
            return (
                f"Writing the {self._name} of {printable(name)} has been stuck for "
                f"{now - began:.0f} s, and {waiting} more are waiting. Check {self._needs}"
            )
        oldest = min((next(iter(queue.values())).since for queue in queues if queue), default=now)
        if now - oldest >= _BEHIND_SECONDS:
            return (
                f"Writing {self._name} is falling behind: {waiting} are waiting, "
                f"the oldest for {now - oldest:.0f} s"
            )
        return None
