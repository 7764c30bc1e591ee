"""Who hands pending rows to the ``Processor``: a request's own hook, or a server's worker."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from networking_calico.pending.processor import Processor
from networking_calico.pending.table import Lane, PendingTable, Row
from networking_calico.reconciler.scope import PAGE_SIZE
from networking_calico.util import threads

HOOK_WAIT_SECONDS = 2

_BATCHES_AT_ONCE = 12
# A circuit breaker. After one timeout, this process's API calls stop waiting for etcd for this
# long, or until a batch succeeds.
_BREAKER_SECONDS = 10
# The API call gets this long to finish, before the check of its write competes for the interpreter.
_HEAD_START_SECONDS = 0.02
_NO_ANSWER = f"no answer within {HOOK_WAIT_SECONDS} s"


class Hooks:
    """Works on a request's own rows, just after its commit. What is left waits for a worker."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._slots = threading.Semaphore(_BATCHES_AT_ONCE)
        self._waits_again_at = 0.0

    def run(self, find_rows: Callable[[], Sequence[Row]], known_rows: Sequence[Row]) -> None:
        """Wait until the rows' changes are in etcd, for ``HOOK_WAIT_SECONDS`` at most.

        The batch runs on a thread of its own, which calls ``find_rows``. ``known_rows`` are named
        in the log if it takes too long.
        """
        now = time.monotonic()
        seconds = HOOK_WAIT_SECONDS if now >= self._waits_again_at else 0
        written, gave_up = threading.Event(), threading.Event()
        if self._slots.acquire(timeout=seconds):
            try:
                threads.start(self._process, find_rows, known_rows, written, gave_up)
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
            time.sleep(_HEAD_START_SECONDS)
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


class Taker:
    """Works on one lane of the table. Any number may run, on any servers."""

    def __init__(self, processor: Processor, lane: Lane, is_over: Callable[[], bool]) -> None:
        self._processor = processor
        self._lane = lane
        self._is_over = is_over

    def step(self) -> None:
        """Work until nothing is due. Raises a fault that would stop the next batch too."""
        processor = self._processor
        while not self._is_over() and (rows := processor.table.take_due(self._lane, PAGE_SIZE)):
            # The database may have failed over since the last permit, and these rows be a backup's.
            processor.gate.expire()
            # Revocations go first, so they don't wait for the reads that the rest needs.
            # Rows from a backup make a batch of their own.
            parts = defaultdict(list)
            for row in rows:
                parts[not row.closes_for, row.is_from_backup].append(row)
            errors = [processor.process(parts[each]) for each in sorted(parts)]
            processor.sum_up()
            if error := next(filter(None, errors), None):
                raise error


class Dispatcher:
    """Polls the table for all lanes at once, and wakes the threads of those that have work."""

    def __init__(self, table: PendingTable, may_write: Callable[[], bool]) -> None:
        self._table = table
        self._may_write = may_write
        self._has_work = {lane: threading.Event() for lane in Lane}

    def poll(self) -> None:
        if self._may_write():
            for lane in self._table.lanes_with_work():
                self._has_work[lane].set()

    def when_woken(self, lane: Lane, work: Callable[[], None]) -> Callable[[], None]:
        """A step that calls ``work`` if the lane is woken within a second."""

        def step() -> None:
            if self._has_work[lane].wait(timeout=1):
                self._has_work[lane].clear()
                if self._may_write():
                    work()

        return step
