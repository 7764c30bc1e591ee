"""Take the rows that hooks have left: after an outage, after a kill, or because they are large."""

from collections.abc import Callable

from networking_calico.errors import UnavailableError
from networking_calico.pending.processor import Processor
from networking_calico.pending.table import Share
from networking_calico.reconciler.scope import PAGE_SIZE


class Taker:
    """Works on one share of the table. Any number may run, on any servers."""

    def __init__(self, processor: Processor, share: Share, is_over: Callable[[], bool]) -> None:
        self._processor = processor
        self._share = share
        self._is_over = is_over
        self._limit = PAGE_SIZE

    def step(self) -> None:
        """Work until nothing is due. Raises at an outage, which would stop the next batch too."""
        processor = self._processor
        try:
            while not self._is_over() and (
                rows := processor.table.take_due(self._share, self._limit)
            ):
                error = processor.process(rows)
                if isinstance(error, UnavailableError):
                    raise error
                # Halving the batch isolates a row that etcd refuses, so the others get through.
                self._limit = max(1, len(rows) // 2) if error else min(2 * self._limit, PAGE_SIZE)
        finally:
            if self._share is Share.SMALL:
                processor.backlog_log.sum_up(processor.table.backlog())
