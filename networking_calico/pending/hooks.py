"""Write a committed change at once, without ever holding up the API call for long."""

import threading
import time
from collections.abc import Callable, Sequence

from networking_calico import background
from networking_calico.pending.processor import Processor
from networking_calico.pending.rows import Row

WAIT_SECONDS = 2
# A worker leaves a new row to its hook for this long.
GRACE_SECONDS = 5

_BATCHES_AT_ONCE = 12
# A circuit breaker. After one timeout, this process's API calls stop waiting for etcd for this
# long, or until a batch succeeds.
_BREAKER_SECONDS = 10
_NO_ANSWER = f"no answer within {WAIT_SECONDS} s"


class Hooks:
    """One for each process. Whatever it doesn't finish stays in the table, for a worker."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._slots = threading.Semaphore(_BATCHES_AT_ONCE)
        self._waits_again_at = 0.0

    def run(self, find_rows: Callable[[], Sequence[Row]], known_rows: Sequence[Row]) -> None:
        """Return once etcd is right, or can't be waited for.

        The batch runs on a thread of its own, which calls ``find_rows``. ``known_rows`` are named
        in the log if it takes too long.
        """
        now = time.monotonic()
        seconds = WAIT_SECONDS if now >= self._waits_again_at else 0
        written, gave_up = threading.Event(), threading.Event()
        if self._slots.acquire(timeout=seconds):
            try:
                background.start(self._process, find_rows, known_rows, written, gave_up)
            except RuntimeError as fault:  # The process is out of threads.
                self._slots.release()
                self._defer(known_rows, str(fault))
                return
            if not seconds or written.wait(now + seconds - time.monotonic()):
                return
        self._defer(known_rows, _NO_ANSWER)
        gave_up.set()
        self._waits_again_at = time.monotonic() + _BREAKER_SECONDS

    def _process(
        self,
        find_rows: Callable[[], Sequence[Row]],
        known_rows: Sequence[Row],
        written: threading.Event,
        gave_up: threading.Event,
    ) -> None:
        processor = self._processor
        try:
            batch = processor.write(find_rows())
            written.set()
            if batch.rows and not processor.finish(batch):
                self._waits_again_at = 0
                if gave_up.is_set():
                    processor.backlog_log.succeeded(late=[row.target for row in batch.rows])
                    processor.sum_up()
        except Exception as fault:  # noqa: BLE001 - the rows are still there
            self._defer(known_rows, str(processor.as_error(fault, known_rows)))
        finally:
            written.set()
            self._slots.release()

    def _defer(self, rows: Sequence[Row], reason: str) -> None:
        self._processor.backlog_log.deferred(rows, {row.target: reason for row in rows})
