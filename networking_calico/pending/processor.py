"""Reconcile a batch of pending rows, then delete them or set when to retry.

Hooks and workers share this. Whatever fails or dies on the way, each row's target is either right
in etcd or still in the table.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from networking_calico import mirror, retry
from networking_calico.errors import Error
from networking_calico.etcd.gate import UnpairedError
from networking_calico.mirror import ports
from networking_calico.mirror.object_type import Backends
from networking_calico.model.targets import KEY, Scope, Target, ids_in, scope_of
from networking_calico.pending import classifier
from networking_calico.pending.backlog_log import BacklogLog, RequestChangeLog
from networking_calico.pending.budgets import Budgets
from networking_calico.pending.classifier import Classified
from networking_calico.pending.table import PendingTable, Row, new_row
from networking_calico.reconciler import change_log
from networking_calico.reconciler.outcome import Outcome
from networking_calico.reconciler.reconciler import Reconciliation, failure
from networking_calico.reconciler.scope import estimate_sizes, expand, find_keys_of_ports, object_of


class Batch(NamedTuple):
    """Rows whose writes have been made, but not yet checked."""

    rows: Sequence[Row]
    reconciliation: Reconciliation | Error  # or the fault that came before it


@dataclasses.dataclass(frozen=True)
class Processor:
    """Its methods raise only if the table can't be written."""

    backends: Backends
    table: PendingTable
    budgets: Budgets
    backlog_log: BacklogLog
    # Advances the marker, so that a later restore of etcd is detected. Only then may a row go.
    advance_marker: Callable[[], None]

    def process(self, rows: Sequence[Row]) -> Error | None:
        """Returns the fault that stopped the batch, if any."""
        return self.finish(self.write(rows))

    def write(self, rows: Sequence[Row]) -> Batch:
        """The first half of ``process``. After it, etcd is right as far as we know."""
        try:
            # Ask first: classifying merges rows, and those from a backup are about to be dropped.
            if gate := self.backends.store.client.gate:
                gate.permit()
            rows = self._for_now(self._of_this_region(rows))
            reconciliation = Reconciliation(self.backends, self._scope_of(rows))
            reconciliation.write()
        except Exception as fault:  # noqa: BLE001 - a bug is retried like any other fault
            return Batch(rows, self.as_error(fault, rows))
        return Batch(rows, reconciliation)

    def finish(self, batch: Batch) -> Error | None:
        """The second half: check the writes, log them, and settle the rows."""
        rows, reconciliation = batch
        try:
            if isinstance(reconciliation, Error):
                raise reconciliation
            outcome = reconciliation.finish()
            self._account_for(_without_fan_outs(rows), outcome)
        except Exception as fault:  # noqa: BLE001 - as above
            outcome = failure(Scope(row.target for row in rows), self.as_error(fault, rows))
        if isinstance(outcome.error, UnpairedError):
            # Settling could merge a new row into one from a backup, which is about to be dropped.
            self.backlog_log.deferred(rows, outcome.retry)
        else:
            self.settle(rows, outcome.retry)
        return outcome.error

    def settle(self, rows: Sequence[Row], to_retry: Mapping[Target, str]) -> None:
        """Delete the rows, and add one that is due after a back-off for each target to retry."""
        by_target = {row.target: row for row in rows}
        again = []
        for target, reason in to_retry.items():
            # The reconciler may have found targets of its own, such as keys that it tried to write.
            row = by_target.get(target) or new_row(target, rows[0].request_id)._replace(
                large=rows[0].large and target.kind not in mirror.FAN_OUT_KINDS
            )
            self.backlog_log.deferred([row], to_retry)
            delay = math.ceil(retry.back_off(row.attempts + 1))
            again.append(row.renewed(attempts=row.attempts + 1, last_error=reason, delay=delay))
        self.table.replace(rows, again)
        tried = (row for row in rows if row.last_error or (row.attempts and not row.large))
        late = {row.target for row in tried} - to_retry.keys()
        if late or not to_retry:
            self.backlog_log.succeeded(late)

    def as_error(self, fault: Exception, rows: Collection[Row]) -> Error:
        is_repeat = all(row.last_error for row in rows)
        return change_log.as_error(fault, RequestChangeLog.actor, is_repeat=is_repeat)

    def _of_this_region(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Drop keys that were recorded under another ``openstack_region``. They are not ours."""
        ours = tuple(area.prefix for area in self.backends.keyspace.own_areas(mirror.KINDS))
        keys = (row for row in rows if row.target.kind == KEY)
        if foreign := {row for row in keys if not row.target.id.startswith(ours)}:
            self.backlog_log.dropped_foreign_key(min(foreign).target.id)
            self.table.replace(foreign, ())
        return [row for row in rows if row not in foreign]

    def _for_now(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Returns the rows to reconcile now, and puts the others back in the table."""
        if rows and rows[0].large:
            classified = self._pace(rows)
        else:
            classified = self._split_off_large(self._unless_waiting_for_keystone(rows))
        self.table.add(classified.new_for_now)
        self.table.replace(classified.replaced, classified.new_for_later)
        return [*classified.new_for_now, *classified.kept]

    def _unless_waiting_for_keystone(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Reading a project's ports is of no use until Keystone has answered for it."""
        project_ids = ids_in((row.target for row in rows), ports.OF_PROJECT)
        waiting = scope_of(ports.OF_PROJECT, self.backends.projects.lookup(project_ids).waiting)
        if waiting:
            own_rows = [row for row in rows if row.target in waiting]
            self.settle(own_rows, dict.fromkeys(waiting, ports.NO_KEYSTONE))
        return [row for row in rows if row.target not in waiting]

    def _split_off_large(self, rows: Sequence[Row]) -> Classified:
        targets = {row.target for row in rows}
        fan_outs = {target for target in targets if target.kind in mirror.FAN_OUT_KINDS}
        expansions = expand(self.backends, fan_outs)
        sizes = estimate_sizes(self.backends, targets.union(*expansions.values()))
        return classifier.split_off_large(rows, expansions, sizes)

    def _pace(self, rows: Sequence[Row]) -> Classified:
        sizes = estimate_sizes(self.backends, {row.target for row in rows})
        waits = self.budgets.waits({size.project_id for size in sizes.values()})
        for row in rows:
            if (size := sizes.get(row.target)) and size.project_id in waits:
                self.backlog_log.paced(row, size.project_id, waits[size.project_id])
        return classifier.pace(rows, sizes, waits)

    def _scope_of(self, rows: Sequence[Row]) -> Scope:
        rows = _without_fan_outs(rows)
        scope = Scope(row.target for row in rows)
        tried = [object_of(row.target, self.backends.keyspace) for row in rows if row.attempts]
        if not tried:
            return scope
        # This is a retry. Raise the fence, so that the earlier writer's delayed creates fail. Then
        # list the ports' keys: if it died before its check, it may have left one that no row names.
        self.backends.store.raise_fence()
        port_ids = {object_id for object_type, object_id in tried if object_type is mirror.PORTS}
        return scope | scope_of(KEY, find_keys_of_ports(self.backends, port_ids))

    def _account_for(self, rows: Sequence[Row], outcome: Outcome) -> None:
        self.backlog_log.outcome(self.backends.keyspace, rows, outcome)
        if rows and rows[0].large:
            self._charge(outcome)
        if (outcome.changes or any(row.attempts for row in rows)) and not outcome.error:
            self.advance_marker()

    def _charge(self, outcome: Outcome) -> None:
        written: Counter[Target] = Counter()
        for change in outcome.changes:
            target = mirror.TYPE_OF_KIND[change.etcd_key.kind].target(change.etcd_key.owner)
            written[target] += len(change.new or b"")
        for target, size in estimate_sizes(self.backends, +written).items():
            self.budgets.charge(size.project_id, written[target])


def _without_fan_outs(rows: Sequence[Row]) -> list[Row]:
    """A fan-out that is still in a batch has expanded to no new object."""
    return [row for row in rows if row.target.kind not in mirror.FAN_OUT_KINDS]
