"""Collect the keys of ours that change in etcd, whoever changes them. No value is kept."""

import itertools
import threading
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from networking_calico.etcd import watch
from networking_calico.etcd.refusals import RevisionGoneError
from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace

# A key is looked at this long after its event. Most events are our own writes, and the wait gathers
# them into pages.
SETTLE_SECONDS = 5
# With more keys waiting, as during the rebuild of a large cloud, a scan costs less memory and time.
MOST_WAITING = 50_000

# Wider than our keys. Every write counts towards the history, and the marker's writes move the
# checkpoint on an idle cloud.
_PREFIX = "/calico/"


class _Waiting(NamedTuple):
    """A key's first event since it was last looked at."""

    revision: int
    due_at: float


class Feed:
    """Starts after ``revision``, and shows every event to the ``listeners``.

    One thread calls ``follow``, and another the rest.
    """

    def __init__(
        self,
        store: Store,
        keyspace: Keyspace,
        revision: int,
        listeners: Collection[Callable[[list[watch.Event]], None]],
    ) -> None:
        self._store = store
        self._keyspace = keyspace
        self._revision = revision
        self._listeners = listeners
        self._lock = threading.Lock()
        self._waiting: dict[str, _Waiting] = {}  # in the order of their events
        self._taken: dict[str, _Waiting] = {}
        self.gaps = 0  # how often events were lost, so that only a scan can tell what changed

    def follow(self, is_over: Callable[[], bool]) -> None:
        """Watch until the connection ends. After an error, this can simply be called again."""
        try:
            for events in watch.events(self._store.client, _PREFIX, self._revision):
                if is_over():
                    return
                for listener in self._listeners:
                    listener(events)
                self._add(events)
        except RevisionGoneError:
            revision = self._store.revision()
            with self._lock:
                self.gaps += 1
                self._revision = revision

    def take_due(self, limit: int) -> Collection[str]:
        """The same keys are given again until ``done`` is called."""
        with self._lock:
            if not self._taken:
                now, oldest = time.monotonic(), itertools.islice(self._waiting.items(), limit)
                self._taken = dict(itertools.takewhile(lambda item: item[1].due_at <= now, oldest))
                for key in self._taken:
                    del self._waiting[key]
            return list(self._taken)

    def done(self) -> None:
        with self._lock:
            self._taken = {}

    def checkpoint(self, gaps_covered: int) -> int | None:
        """The revision up to which all is done. None while a gap has yet to be covered."""
        with self._lock:
            if gaps_covered != self.gaps:
                return None
            oldest = next(itertools.chain(self._taken.values(), self._waiting.values()), None)
            return oldest.revision - 1 if oldest else self._revision

    def _add(self, events: list[watch.Event]) -> None:
        due_at = time.monotonic() + SETTLE_SECONDS
        with self._lock:
            for key, revision, _ in events:
                if self._keyspace.owns(key):
                    self._waiting.setdefault(key, _Waiting(revision, due_at))
            self._revision = events[-1].revision
            if len(self._waiting) > MOST_WAITING:
                self._waiting = {}
                self.gaps += 1
