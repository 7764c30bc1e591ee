"""Write a committed change at once, without ever holding up the API call for long."""

import threading
import time
from collections.abc import Callable, Sequence

from networking_calico import background
from networking_calico.pending.processor import Processor
from networking_calico.pending.queue import Row

WAIT_SECONDS = 2
# A worker leaves a new row to its hook for this long.
GRACE_SECONDS = 5

_PASSES_AT_ONCE = 12
# After a pass has been too slow, no call waits for this long, unless another pass succeeds.
_IMPATIENT_SECONDS = 10
_NO_ANSWER = f"no answer within {WAIT_SECONDS} s"


class Hooks:
    """One for each process. Whatever it doesn't finish stays in the table, for a worker."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._slots = threading.Semaphore(_PASSES_AT_ONCE)
        self._waits_again_at = 0.0

    def run(self, find_rows: Callable[[], Sequence[Row]], known_rows: Sequence[Row]) -> None:
        """Return once etcd is right, or can't be waited for.

        The pass runs on a thread of its own, and calls ``find_rows`` there. ``known_rows`` are
        named in the log if it takes too long.
        """
        now = time.monotonic()
        seconds = WAIT_SECONDS if now >= self._waits_again_at else 0
        written, gave_up = threading.Event(), threading.Event()
        if self._slots.acquire(timeout=seconds):
            background.start(self._pass, find_rows, known_rows, written, gave_up)
            if not seconds or written.wait(now + seconds - time.monotonic()):
                return
        self._defer(known_rows, _NO_ANSWER)
        gave_up.set()
        self._waits_again_at = time.monotonic() + _IMPATIENT_SECONDS

    def _pass(
        self,
        find_rows: Callable[[], Sequence[Row]],
        known_rows: Sequence[Row],
        written: threading.Event,
        gave_up: threading.Event,
    ) -> None:
        processor = self._processor
        try:
            if (rows := find_rows()) and not processor.process(rows, written.set):
                self._waits_again_at = 0
                if gave_up.is_set():
                    processor.backlog_log.succeeded(late=1)
                    processor.backlog_log.sum_up(processor.queue.backlog())
        except Exception as fault:  # noqa: BLE001 - the rows are still there
            self._defer(known_rows, str(processor.as_error(fault, known_rows)))
        finally:
            written.set()
            self._slots.release()

    def _defer(self, rows: Sequence[Row], reason: str) -> None:
        self._processor.backlog_log.deferred(rows, {row.target: reason for row in rows})
