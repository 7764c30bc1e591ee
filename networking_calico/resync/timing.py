"""The time that each phase spends reading, comparing and writing."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from networking_calico.resync.scope import Phase

TIMERS = ETCD_READ, NEUTRON_READ, COMPARE, WRITE = (
    "etcd_read_ms",
    "neutron_read_ms",
    "compare_ms",
    "create_ms",
)


class Span(NamedTuple):
    """A stretch of monotonic time."""

    start: float
    end: float
    phase: Phase
    timer: str


class Stopwatch:
    """Collects the spans of one step, which returns them with its value."""

    def __init__(self) -> None:
        self.spans: tuple[Span, ...] = ()

    @contextlib.contextmanager
    def __call__(self, phase: Phase, timer: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.spans += (Span(start, time.monotonic(), phase, timer),)


def milliseconds(spans: Iterable[Span]) -> int:
    """The time during which any of the spans ran. Reads overlap, and so do pages."""
    total = counted_until = 0.0
    for start, end, _, _ in sorted(spans):
        if end > counted_until:
            total += end - max(start, counted_until)
            counted_until = end
    return round(total * 1000)
