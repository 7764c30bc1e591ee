"""Take the rows that hooks have left: after an outage, after a kill, or because they are large."""

from collections.abc import Callable

from networking_calico.pending.processor import Processor
from networking_calico.pending.table import Share
from networking_calico.reconciler.scope import PAGE_SIZE
from networking_calico.reminders import Reminders

_IDLE_SUMMARY_SECONDS = 5


class Taker:
    """Works on one share of the table. Any number may run, on any servers."""

    def __init__(self, processor: Processor, share: Share, is_over: Callable[[], bool]) -> None:
        self._processor = processor
        self._share = share
        self._is_over = is_over
        self._summaries = Reminders(_IDLE_SUMMARY_SECONDS)

    def step(self) -> None:
        """Work until nothing is due. Raises a fault that would stop the next batch too."""
        processor = self._processor
        while not self._is_over() and (rows := processor.table.take_due(self._share, PAGE_SIZE)):
            # A revocation is not to wait for the reads that the rest of its batch needs.
            closing = [row for row in rows if row.closes_for]
            others = [row for row in rows if not row.closes_for]
            errors = [processor.process(part) for part in (closing, others) if part]
            processor.sum_up()
            if error := next(filter(None, errors), None):
                raise error
        if self._share is Share.SMALL and self._summaries.is_due():
            processor.sum_up()
