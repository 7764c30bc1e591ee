"""The time that each type of object spends being read, compared and written."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from networking_calico.mirror.object_type import ObjectType

# As a resync's result names them.
TIMERS = ETCD_READ, NEUTRON_READ, COMPARE, WRITE = (
    "etcd_read_ms",
    "neutron_read_ms",
    "compare_ms",
    "create_ms",
)


class Stopwatch:
    """Threads may share one. Time during which several of them ran counts once."""

    def __init__(self) -> None:
        self._spans: dict[tuple[ObjectType, str], list[tuple[float, float]]] = defaultdict(list)

    @contextlib.contextmanager
    def __call__(self, object_type: ObjectType, timer: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.add(object_type, timer, start, time.monotonic())

    def add(self, object_type: ObjectType, timer: str, start: float, end: float) -> None:
        self._spans[object_type, timer].append((start, end))

    def milliseconds(self, object_type: ObjectType, timers: Iterable[str]) -> int:
        """The time during which any of these timers ran."""
        total = counted_until = 0.0
        spans = (span for timer in timers for span in self._spans[object_type, timer])
        for start, end in sorted(spans):
            if end > counted_until:
                total += end - max(start, counted_until)
                counted_until = end
        return round(total * 1000)
