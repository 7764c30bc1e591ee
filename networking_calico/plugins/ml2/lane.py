"""A queue of scopes with one thread. Repeats merge, and nothing is dropped."""

import itertools
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from networking_calico.model.text import printable
from networking_calico.resync.scope import Scope, Target, TargetKind

LOG = logging.getLogger(__name__)

# Few enough for indexed queries, and for the thread to yield often under eventlet.
_BATCH = 900
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 3


class Setback(NamedTuple):
    """What is left of a batch, and why."""

    scope: Scope
    reason: str


class Lane:
    """Hands what was added to ``work``, oldest first. ``work`` must not raise."""

    def __init__(self, work: Callable[[Scope], Setback | None]) -> None:
        self._work = work
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._last_ticket = 0
        self._waiting: OrderedDict[Target, int] = OrderedDict()  # with the ticket that added it
        self._in_progress: dict[Target, int] = {}
        self._trouble: str | None = None  # set from a setback until the next success
        self._deferred: set[Target] = set()  # logged, and not yet written
        self._backlog_size = 0

    def add(self, scope: Scope, deferred_because: str | None = None) -> int:
        """Returns a ticket to wait on."""
        with self._changed:
            self._enqueue(scope, deferred_because or self._trouble)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="calico-lane", daemon=True)
                self._thread.start()
            self._changed.notify_all()
            return self._last_ticket

    def wait(self, ticket: int, seconds: float) -> None:
        """Wait until the ticket's scope is done, but not at all while the lane is in trouble."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._trouble or self._is_done(ticket), seconds):
                self._get_into_trouble(f"no answer within {seconds:g} s")

    def drain(self, seconds: float) -> list[str]:
        """Wait until nothing is left. Returns a description of each ID that is."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._in_progress), seconds)
            return [str(each) for each in _ids({**self._in_progress, **self._waiting})]

    def _run(self) -> None:
        size, pause = _BATCH, _FIRST_PAUSE_SECONDS
        while True:
            batch = self._take(size)
            setback = self._work(Scope(batch))
            self._finish(batch, setback)
            if setback is None:
                size, pause = _BATCH, _FIRST_PAUSE_SECONDS
                continue
            # Smaller batches probe a dead server cheaply, and part a bad object from the others.
            size = max(1, len(batch) // 2)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _take(self, size: int) -> list[Target]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            self._in_progress = dict(itertools.islice(self._waiting.items(), size))
            for member in self._in_progress:
                del self._waiting[member]
            return list(self._in_progress)

    def _finish(self, batch: list[Target], setback: Setback | None) -> None:
        with self._changed:
            self._in_progress = {}
            self._trouble = None
            if setback:
                self._enqueue(setback.scope, None)
                self._get_into_trouble(setback.reason)
            self._deferred -= {member for member in batch if member not in self._waiting}
            if self._backlog_size and not self._deferred:
                LOG.warning(
                    "Calico driver has recovered: wrote a backlog of %d", self._backlog_size
                )
                self._backlog_size = 0
            self._changed.notify_all()

    def _enqueue(self, scope: Scope, deferred_because: str | None) -> None:
        self._last_ticket += 1
        for member in scope:
            self._waiting.setdefault(member, self._last_ticket)
        if deferred_because:
            self._log_deferred(scope, deferred_because)

    def _is_done(self, ticket: int) -> bool:
        oldest = next(iter((self._in_progress or self._waiting).values()), None)
        return oldest is None or oldest > ticket

    def _get_into_trouble(self, reason: str) -> None:
        self._trouble = reason
        self._log_deferred([*self._in_progress, *self._waiting], reason)
        self._changed.notify_all()

    def _log_deferred(self, members: Iterable[Target], reason: str) -> None:
        for member in _ids(members):
            if member not in self._deferred:
                self._deferred.add(member)
                self._backlog_size += 1
                LOG.warning("Calico driver deferred %s: %s", str(member), printable(reason))


def _ids(members: Iterable[Target]) -> list[Target]:
    return [member for member in members if member.kind is not TargetKind.KEY]
