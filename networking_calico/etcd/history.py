"""An estimate of the history that etcd holds, from the writes that a watch has seen."""

import bisect
import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from networking_calico.etcd.watch import Event

_BYTES_PER_SPAN = 1_000_000
_OVERHEAD_PER_EVENT = 64


class _Span(NamedTuple):
    """The writes up to a revision, since the span before."""

    revision: int
    ended_at: float
    bytes: int


class History:
    """Starts with ``size`` bytes, written up to ``revision``. Safe to share between threads."""

    def __init__(
        self, revision: int, size: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._spans = [_Span(revision, -math.inf, size)] if size else []

    @property
    def size(self) -> int:
        with self._lock:
            return sum(span.bytes for span in self._spans)

    def add(self, events: Iterable[Event]) -> None:
        with self._lock:
            spans, now = self._spans, self._clock()
            for key, revision, value in events:
                size = len(key) + len(value or b"") + _OVERHEAD_PER_EVENT
                if spans and spans[-1].bytes < _BYTES_PER_SPAN:
                    size += spans.pop().bytes
                spans.append(_Span(revision, now, size))

    def revision_to_keep_from(self, seconds: float, most_bytes: int) -> int:
        """Compacting there leaves the last ``seconds``, or as much of them as fits the size."""
        with self._lock:
            since, kept = self._clock() - seconds, 0
            for span in reversed(self._spans):
                kept += span.bytes
                if kept > most_bytes or span.ended_at < since:
                    return span.revision
        return 0

    def forget_compacted(self, is_compacted: Callable[[int], bool]) -> None:
        with self._lock:
            revisions = [span.revision for span in self._spans]
        count = bisect.bisect_left(revisions, True, key=lambda each: not is_compacted(each))
        if count:
            self.forget_up_to(revisions[count - 1])

    def forget_up_to(self, revision: int) -> None:
        with self._lock:
            self._spans = [span for span in self._spans if span.revision > revision]
