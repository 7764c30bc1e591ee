"""Reconcile a batch of pending rows, then delete them or set when to retry.

Hooks and workers share this. Whatever fails or dies on the way, each row's target is either right
in etcd or still in the table.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from networking_calico import mirror, retry
from networking_calico.errors import Error
from networking_calico.etcd.gate import UnpairedError
from networking_calico.mirror.object_type import Backends
from networking_calico.model.targets import KEY, Scope, Target
from networking_calico.pending import precedence
from networking_calico.pending.backlog_log import BacklogLog, RequestChangeLog
from networking_calico.pending.handover import Handover
from networking_calico.pending.precedence import Precedence
from networking_calico.pending.rows import Row, new_row
from networking_calico.pending.table import PendingTable
from networking_calico.pending.triage import Triage
from networking_calico.reconciler import change_log
from networking_calico.reconciler.isolation import isolate
from networking_calico.reconciler.outcome import HELD, Outcome
from networking_calico.reconciler.reconciler import Reconciliation, failure
from networking_calico.reconciler.scope import object_of


class Batch(NamedTuple):
    """Rows whose writes have been made, but not yet checked."""

    rows: Sequence[Row]
    reconciliation: Reconciliation | Error  # or the fault that came before it


class Processor:
    """Its methods raise only if the table can't be written.

    ``advance_marker`` makes a later restore of etcd detectable. Only then may a row go.
    """

    def __init__(self, backends: Backends, advance_marker: Callable[[], None]) -> None:
        self.backends = backends
        self.table = PendingTable(backends.database)
        self.backlog_log = BacklogLog()
        self._advance_marker = advance_marker
        self._triage = Triage(backends, self.table, self.backlog_log, self.settle)
        self._handover = Handover(backends, self.table)

    def process(self, rows: Sequence[Row]) -> Error | None:
        """Returns the fault that stopped the batch, unless only single objects were at fault."""
        return self.finish(self.write(rows))

    def write(self, rows: Sequence[Row]) -> Batch:
        """The first half of ``process``. After it, etcd is right as far as we know."""
        try:
            # Ask first: classifying merges rows, and those from a backup are about to be dropped.
            if gate := self.backends.store.client.gate:
                gate.permit()
            rows = self._triage.for_now(rows)
            own = _without_fan_outs(rows)
            scope = Scope(row.target for row in own) | self._handover.take_over(own)
        except Exception as fault:  # noqa: BLE001 - a bug is retried like any other fault
            return Batch(rows, self.as_error(fault, rows))
        reconciliation = self._reconciliation(rows, scope)
        reconciliation.write()
        return Batch(rows, reconciliation)

    def finish(self, batch: Batch) -> Error | None:
        """The second half: check the writes, log them, and settle the rows."""
        rows, reconciliation = batch
        try:
            if isinstance(reconciliation, Error):
                raise reconciliation
            outcome = isolate(
                reconciliation.finish(),
                lambda part: self._reconciliation(rows, part).finish(),
                self.backends.keyspace,
            )
            self._account_for(_without_fan_outs(rows), outcome)
            # Every key that this attempt or an earlier one may have left is now right, or retried.
            rows = [row._replace(accounted=row.attempts + 1) for row in rows]
        except Exception as fault:  # noqa: BLE001 - as above
            outcome = failure(Scope(row.target for row in rows), self.as_error(fault, rows))
        if isinstance(outcome.error, UnpairedError):
            # Settling could merge a new row into one from a backup, which is about to be dropped.
            self.backlog_log.deferred(rows, outcome.retry)
        else:
            self.settle(rows, outcome.retry, outcome.held)
        return outcome.error

    def settle(
        self, rows: Sequence[Row], to_retry: Mapping[Target, str], held: Scope = frozenset()
    ) -> None:
        """Delete the rows, and add new ones for what is left. Those are due after a back-off."""
        left = dict.fromkeys(held, HELD) | dict(to_retry)
        again = []
        for row in self._rows_for(left, rows):
            self.backlog_log.deferred([row], left)
            attempts = row.attempts + 1
            delay = math.ceil(retry.back_off(attempts))
            again.append(row.renewed(attempts=attempts, last_error=left[row.target], delay=delay))
            if row.target not in to_retry:
                # Its losses are written. The thread for large work may take more revocations along.
                again[-1] = again[-1]._replace(closes_for="", large=True)
        self.table.replace(rows, again)
        tried = (row for row in rows if row.last_error or (row.attempts and not row.large))
        late = {row.target for row in tried} - left.keys()
        if late or not left:
            self.backlog_log.succeeded(late)

    def sum_up(self) -> None:
        self.backlog_log.sum_up(self.table.backlog())

    def as_error(self, fault: Exception, rows: Collection[Row]) -> Error:
        is_repeat = all(row.last_error for row in rows)
        return change_log.as_error(fault, RequestChangeLog.actor, is_repeat=is_repeat)

    def _reconciliation(self, rows: Sequence[Row], scope: Scope) -> Reconciliation:
        limits = precedence.FOR_LARGE_WORK if rows and rows[0].large else precedence.FOR_SMALL_WORK
        as_error = functools.partial(self.as_error, rows=rows)
        return Reconciliation(self.backends, scope, Precedence(self.backends, limits), as_error)

    def _rows_for(self, targets: Collection[Target], rows: Sequence[Row]) -> list[Row]:
        """The reconciler may have found targets of its own, such as keys that it tried to write."""
        own = [row for row in rows if row.target in targets]
        if not (found := set(targets).difference(row.target for row in own)):
            return own
        by_object = defaultdict(list)
        for row in rows:
            by_object[self._object_of(row.target)].append(row)
        for target in found:
            # Inherit the priority and the age of the object's rows, if it has any.
            large = rows[0].large and target.kind not in mirror.FAN_OUT_KINDS
            blank = new_row(target).made_by(rows[0].caller)._replace(large=large, accounted=1)
            own += (
                row._replace(target=target) for row in by_object[self._object_of(target)] or [blank]
            )
        return own

    def _object_of(self, target: Target) -> Target:
        if target.kind != KEY:
            return target
        object_type, object_id = object_of(target, self.backends.keyspace)
        return object_type.target(object_id)

    def _account_for(self, rows: Sequence[Row], outcome: Outcome) -> None:
        self.backlog_log.outcome(self.backends.keyspace, rows, outcome)
        self._triage.note_written(outcome.changes)
        is_any_done = any(row.target not in outcome.retry for row in rows)
        has_written = outcome.changes or any(row.attempts for row in rows)
        if has_written and (is_any_done or not outcome.retry):
            self._advance_marker()


def _without_fan_outs(rows: Sequence[Row]) -> list[Row]:
    """A fan-out that is still in a batch has expanded to no new object."""
    return [row for row in rows if row.target.kind not in mirror.FAN_OUT_KINDS]
