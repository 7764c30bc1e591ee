"""Work on pending rows: reconcile their targets, then delete the rows or put them back.

The life of a row:

1. The request that adds it works on it just after the commit, in its *hook*. For ``GRACE_SECONDS``
   no worker takes it.
2. If it is still there after that, some server's worker takes it: see ``takers.py``.
3. Either of them hands it to ``Processor``, and ``Processor.settle`` decides its fate. A row that
   failed is replaced by one with the error, which is due after a back-off of 1 to 5 s. That goes
   on for as long as it takes: a row is never given up for failing.

A *loss* takes a permission away, and a *gain* adds one: see ``model/write_order.py``. Two kinds of
row have their losses written, while their gains wait:

- A *held* row waits for a related revocation that could not be written first: see
  ``RevocationsFirst``. It is retried like one that failed.
- A row *from a backup* gets the prefix "old " to its kind, from ``Marker._record_old_database``. It
  waits for an operator's resync, after which ``PendingTable.release_rows_from_backup`` makes it an
  ordinary row. A row that was in hand during a failover, and that the new primary lacks, is put
  back as one too.

Whatever fails or dies on the way, a row's target is either right in etcd or still in the table.
"""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import cachetools

from networking_calico import mirror
from networking_calico.etcd.client import Gate
from networking_calico.mirror import ports
from networking_calico.mirror.object_type import Backends
from networking_calico.mirror.subnets import SUBNET
from networking_calico.model.plan import KEY, Outcome, Scope, Target, ids_in, scope_of
from networking_calico.pending.log import BacklogLog, RequestChangeLog
from networking_calico.pending.revocations import (
    FOR_LARGE_WORK,
    FOR_SMALL_WORK,
    BackgroundReconciliation,
    enabled_ports,
)
from networking_calico.pending.sizing import Rewrites, classify
from networking_calico.pending.table import PendingTable, Row, new_row
from networking_calico.reconciler.outcome import HELD, as_error
from networking_calico.reconciler.reconciler import failure
from networking_calico.reconciler.scope import PAGE_SIZE, find_keys_of_ports, object_of
from networking_calico.sources import relations
from networking_calico.util import threads
from networking_calico.util.errors import Error, UnavailableError

# How long a listing of keys is cached. It is longer than any backlog takes to drain, and only
# frees the entries of rows that another server took.
_KEEP_SECONDS = 600


# A worker leaves a new row to its hook for this long.
GRACE_SECONDS = 5

_AWAITS_RESYNC = "it came back with a restored database, so what it opens waits for calico-resync"
_FAILED_OVER = "Neutron's database has gone back since this change was read"


class Batch(NamedTuple):
    """Rows whose writes have been made, but not yet checked."""

    rows: Sequence[Row]
    reconciliation: BackgroundReconciliation | Error  # or the fault that came before it


class Processor:
    """Reconciles a batch of rows, and settles them. It raises only if it can't write the table.

    ``advance_marker`` is called after a write to etcd and before its rows are deleted. So if etcd
    loses that write, either the rows are still there, or the marker shows the loss.
    """

    def __init__(self, backends: Backends, gate: Gate, advance_marker: Callable[[], None]) -> None:
        self.backends = backends
        self.gate = gate
        self.table = PendingTable(backends.database)
        self.backlog_log = BacklogLog()
        self._advance_marker = advance_marker
        self._rewrites = Rewrites()
        self._handover = Handover(backends, self.table)

    def process(self, rows: Sequence[Row]) -> Error | None:
        """Write, then finish. Returns an error that affects the whole batch, such as an outage."""
        return self.finish(self.write(rows))

    def write(self, rows: Sequence[Row]) -> Batch:
        """The first half: write to etcd. A hook's API call may return after this."""
        try:
            # Pass the gate first, so that a wrong etcd is reported even if no request follows.
            is_restored = self._is_restored()
            rows = self._rows_for_now(rows)
            own = _without_fan_outs(rows)
            scope = Scope(row.target for row in own) | self._handover.take_over(own)
            scope |= self._deleted_subnets(own)
            if is_restored:
                scope |= self._keys_of_lost_moves(own)
        except Exception as fault:  # noqa: BLE001 - a bug is retried like any other fault
            return Batch(rows, self.as_error(fault, rows))
        limits = FOR_LARGE_WORK if rows and rows[0].large else FOR_SMALL_WORK
        as_error = functools.partial(self.as_error, rows=rows)
        only_losses = bool(rows) and rows[0].is_from_backup
        permitted = functools.partial(self._unless_failed_over, rows)
        reconciliation = BackgroundReconciliation(
            self.backends, scope, limits, as_error, permitted, only_losses=only_losses
        )
        reconciliation.write()
        return Batch(rows, reconciliation)

    def finish(self, batch: Batch) -> Error | None:
        """The second half: check the writes, log them, and settle the rows."""
        rows, reconciliation = batch
        try:
            if isinstance(reconciliation, Error):
                raise reconciliation
            outcome = reconciliation.finish()
            self._account_for(_without_fan_outs(rows), outcome)
            # This attempt has ended cleanly: any key that it or an earlier one may have left is
            # now right, or is among those to retry.
            rows = [row._replace(accounted=row.attempts + 1) for row in rows]
        except Exception as fault:  # noqa: BLE001 - as above
            outcome = failure(Scope(row.target for row in rows), self.as_error(fault, rows))
        self.settle(rows, outcome.retry, outcome.held)
        return outcome.error

    def settle(
        self, rows: Sequence[Row], to_retry: Mapping[Target, str], held: Scope = frozenset()
    ) -> None:
        """Decide what becomes of each row of a batch.

        - If its target is right in etcd, the row is deleted.
        - If the target is in ``to_retry``, the row is replaced by one with that reason as its
          ``last_error``, and is due again after a back-off.
        - The same goes for a target that is ``held``: its losses are written, but its gains wait
          for another row's revocation. The new row no longer closes anything, so two rows never
          wait for each other. It is marked large, as that lane may take more revocations along.
        - A row from a backup goes back closing nothing, once its losses are written. No worker
          takes such a row until it has been released.
        """
        left = dict.fromkeys(held, HELD)
        left |= {row.target: _AWAITS_RESYNC for row in rows if row.is_from_backup} | dict(to_retry)
        again = []
        for row in self._rows_for(left, self.table.refreshed(rows) if left else ()):
            self.backlog_log.deferred([row], left)
            attempts = row.attempts + 1
            delay = math.ceil(threads.back_off(attempts))
            again.append(row.renewed(attempts=attempts, last_error=left[row.target], delay=delay))
            if row.target not in to_retry:  # It is only waiting, so it moves to the slow lane.
                again[-1] = again[-1]._replace(closes_for="", large=True)
        self.table.replace(rows, again)
        # For the log. A large row is attempted by design, so that alone doesn't make it late.
        tried = (row for row in rows if row.last_error or (row.attempts and not row.large))
        late = {row.target for row in tried} - left.keys()
        if late or not left:
            self.backlog_log.succeeded(late)

    def sum_up(self) -> None:
        self.backlog_log.sum_up(self.table.backlog())

    def as_error(self, fault: Exception, rows: Collection[Row]) -> Error:
        is_repeat = all(row.last_error for row in rows)
        return as_error(fault, RequestChangeLog.actor, is_repeat=is_repeat)

    def _rows_for_now(self, rows: Sequence[Row]) -> list[Row]:
        """Expand the fan-outs, and put back in the table what this batch should not wait for."""
        rows = self._unless_waiting_for_keystone(self._of_this_region(rows))
        classified = classify(self.backends, rows, self._rewrites)
        self._stop_if_failed_over(classified.replaced)
        self.table.add(classified.new_for_now)
        self.table.replace(classified.replaced, classified.new_for_later)
        return [*classified.new_for_now, *classified.kept]

    def _unless_failed_over(self, rows: Sequence[Row], planned: Outcome) -> Outcome:
        self._stop_if_failed_over(rows)
        return planned

    def _stop_if_failed_over(self, rows: Sequence[Row]) -> None:
        """Raise if the database has gone back since these rows were read.

        It may lack their changes, or later ones, and writing what it holds would undo those.
        """
        if self._is_restored():
            taken_as_new = [row for row in rows if not row.is_from_backup]
            if any(row.is_from_backup for row in self.table.refreshed(taken_as_new)):
                raise UnavailableError(_FAILED_OVER)

    def _is_restored(self) -> bool:
        """The marker is frozen only while the database counts as restored."""
        return not self.gate.permit().marker_may_move

    def _deleted_subnets(self, rows: Sequence[Row]) -> Scope:
        """The pending deletions of subnets, if this batch has a subnet that may reuse a range."""
        if not any(row.target.kind == SUBNET for row in rows):
            return Scope()
        waiting = ids_in(self.table.targets_of_kinds([SUBNET]), SUBNET)
        with self.backends.database.snapshot() as snapshot:
            gone = waiting - relations.existing(snapshot, mirror.SUBNETS.table, waiting)
        return scope_of(SUBNET, sorted(gone)[:PAGE_SIZE])

    def _keys_of_lost_moves(self, rows: Sequence[Row]) -> Scope:
        """Find every key of each deleted or disabled port, in a database that has been restored.

        Such a port may be on a host that the database doesn't know of.
        """
        port_ids = ids_in((row.target for row in rows if row.closes_for), ports.PORT)
        cut_off = port_ids - enabled_ports(self.backends, port_ids)
        return scope_of(KEY, find_keys_of_ports(self.backends, cut_off))

    def _of_this_region(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Drop keys that were recorded under another ``openstack_region``. They are not ours."""
        keys = (row for row in rows if row.target.kind == KEY)
        if foreign := {row for row in keys if not self.backends.keyspace.owns(row.target.id)}:
            self.backlog_log.dropped_foreign_key(min(foreign).target.id)
            self.table.replace(foreign, ())
        return [row for row in rows if row not in foreign]

    def _unless_waiting_for_keystone(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Put back a project's fan-out until Keystone has answered. It only updates the name."""
        project_ids = ids_in((row.target for row in rows), ports.OF_PROJECT)
        waiting = scope_of(ports.OF_PROJECT, self.backends.projects.lookup(project_ids).waiting)
        if waiting:
            own_rows = [row for row in rows if row.target in waiting]
            self.settle(own_rows, dict.fromkeys(waiting, ports.NO_KEYSTONE))
        return [row for row in rows if row.target not in waiting]

    def _rows_for(self, targets: Collection[Target], rows: Sequence[Row]) -> list[Row]:
        """A row for each target. The reconciler may have added some, such as keys, with no row."""
        own = [row for row in rows if row.target in targets]
        if not (found := set(targets).difference(row.target for row in own)):
            return own
        by_object = defaultdict(list)
        for row in rows:
            by_object[self._object_of(row.target)].append(row)
        is_from_backup = any(row.is_from_backup for row in rows)
        for target in found:
            # Inherit the priority and the age of the object's rows, if it has any.
            large = rows[0].large and target.kind not in mirror.FAN_OUT_KINDS
            blank = new_row(target).made_by(rows[0].caller)
            blank = blank._replace(large=large, accounted=1, is_from_backup=is_from_backup)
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
        self._rewrites.note(outcome.changes)
        is_any_done = any(row.target not in outcome.retry for row in rows)
        has_written = outcome.changes or any(row.attempts for row in rows)
        if has_written and (is_any_done or not outcome.retry):
            self._advance_marker()


def _without_fan_outs(rows: Sequence[Row]) -> list[Row]:
    """Leave out fan-outs. Any that are still in a batch expanded to no new object."""
    return [row for row in rows if row.target.kind not in mirror.FAN_OUT_KINDS]


class Handover:
    """Makes it safe to retry rows that an earlier writer has attempted. Safe between threads.

    That writer may have stalled with a create still on its way, which ``Store.raise_fence`` stops.
    Or it may have died before its check, and left a key that no row names, so the port's keys are
    listed. Listing all endpoints is slow, so it is done once for every retried row that is due, and
    the result is cached.
    """

    def __init__(self, backends: Backends, table: PendingTable) -> None:
        self._backends = backends
        self._table = table
        self._lock = threading.Lock()
        # By a row's ID and attempts: its port's keys, if a writer may have left one unrecorded.
        self._keys: cachetools.TTLCache[tuple[str, int], Collection[str]] = cachetools.TTLCache(
            math.inf, _KEEP_SECONDS
        )

    def take_over(self, rows: Collection[Row]) -> Scope:
        """Stop the rows' earlier writers. Returns the keys that they may have left."""
        if not (attempted := [row for row in rows if row.attempts]):
            return Scope()
        with self._lock:
            known = [self._keys.pop((row.id, row.attempts), None) for row in attempted]
        if None not in known:
            return scope_of(KEY, (key for own in known for key in own or ()))

        others = self._table.attempted_and_due(only_closing=all(r.closes_for for r in attempted))
        found = self._fence_and_list([*attempted, *others])
        with self._lock:
            self._keys.update({(row.id, row.attempts): found[row] for row in others})
        return scope_of(KEY, (key for row in attempted for key in found[row]))

    def _fence_and_list(self, rows: Collection[Row]) -> dict[Row, Collection[str]]:
        self._backends.store.raise_fence()
        in_doubt = {row: self._port_of(row.target) for row in rows if row.is_in_doubt}
        by_port = defaultdict(list)
        for key in find_keys_of_ports(self._backends, set(in_doubt.values()) - {""}):
            by_port[self._backends.keyspace.parse(key).owner].append(key)
        return {row: by_port.get(in_doubt.get(row, ""), ()) for row in rows}

    def _port_of(self, target: Target) -> str:
        keyspace = self._backends.keyspace
        if target.kind == KEY and keyspace.owns(target.id):
            object_type, object_id = object_of(target, keyspace)
            return object_id if object_type is mirror.PORTS else ""
        return target.id if target.kind == mirror.PORTS.target_kind else ""
