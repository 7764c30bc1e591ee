"""Reconcile some pending rows, and decide what becomes of each. Hooks and workers share this."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from oslo_log import log

from networking_calico.errors import Error
from networking_calico.model.keys import Kind
from networking_calico.model.text import printable
from networking_calico.pending.backlog_log import BacklogLog, RequestChangeLog
from networking_calico.pending.budgets import Budgets
from networking_calico.pending.queue import CLAIM_SECONDS, PACED_KINDS, Queue, Row, new_id
from networking_calico.resync.outcome import Outcome
from networking_calico.resync.reader import FAN_OUTS
from networking_calico.resync.reconciler import NO_KEYSTONE, Reconciler
from networking_calico.resync.scope import Phase, Scope, Target, TargetKind, ids_in, object_of

LOG = log.getLogger(__name__)

# A change that is over either limit is large: no API call waits for it, and no small change.
_MOST_PORTS_WHEN_SMALL = 500
_MOST_POLICY_BYTES_WHEN_SMALL = 32_000
# About one policy at etcd's limit. More of them in one pass would keep other tenants' waiting.
_POLICY_BYTES_PER_PASS = 1_500_000
_LONGEST_RETRY_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Processor:
    """Whatever fails or dies on the way, each row's target is still in the table, or right."""

    reconciler: Reconciler
    queue: Queue
    budgets: Budgets
    backlog_log: BacklogLog
    # Returns once a loss of the writes so far would be noticed. Until then their rows stay.
    cover_writes: Callable[[], None] = lambda: None

    def process(
        self, rows: Sequence[Row], on_written: Callable[[], object] = lambda: None
    ) -> Error | None:
        """Returns the fault that stopped the pass. Raises only if the table can't be written."""
        try:
            rows = self._of_this_region(rows)
            rows = self._pace(rows) if rows and rows[0].large else self._keep_small(rows)
            outcome = self._reconcile(rows, on_written)
        except Exception as fault:  # noqa: BLE001 - a bug is retried like any other fault
            error = self.as_error(fault, rows)
            outcome = Outcome(retry={row.target: str(error) for row in rows}, error=error)
        on_written()
        self.settle(rows, outcome.retry)
        return outcome.error

    def settle(self, rows: Sequence[Row], retry: Mapping[Target, str]) -> None:
        """The one retry policy: what is left gets a new row, due a second later each time."""
        by_target = {row.target: row for row in rows}
        again = []
        for target, reason in retry.items():
            # The pass may have found targets of its own, such as keys that it tried to write.
            row = by_target.get(target) or new_row(target, rows[0].request_id)._replace(
                large=rows[0].large and target.kind not in FAN_OUTS
            )
            self.backlog_log.deferred([row], retry)
            attempts = row.attempts + 1
            delay = min(attempts, _LONGEST_RETRY_SECONDS)
            again.append(row.renewed(attempts=attempts, last_error=reason, delay=delay))
        self.queue.replace(rows, again)
        tried = (row for row in rows if row.last_error or (row.attempts and not row.large))
        late = {row.target for row in tried} - retry.keys()
        if late or not retry:
            self.backlog_log.succeeded(sum(each.kind is not TargetKind.KEY for each in late))

    def as_error(self, fault: Exception, rows: Collection[Row]) -> Error:
        if isinstance(fault, Error):
            return fault
        if not all(row.last_error for row in rows):
            LOG.error("Calico driver met a bug", exc_info=fault)
        return Error(f"a bug in networking-calico: {fault!r}")

    def _of_this_region(self, rows: Sequence[Row]) -> Sequence[Row]:
        """A key that was recorded under another ``openstack_region`` is not ours to touch."""
        prefixes = tuple(area.prefix for area in self.reconciler.keyspace.areas if not area.shared)
        keys = (row for row in rows if row.target.kind is TargetKind.KEY)
        if not (foreign := {row for row in keys if not row.target.id.startswith(prefixes)}):
            return rows
        if self.backlog_log.reminders.is_due("foreign keys"):
            example = printable(min(foreign).target.id)
            LOG.warning("Calico driver drops pending keys of another region, such as %s", example)
        self.queue.replace(foreign, ())
        return [row for row in rows if row not in foreign]

    def _keep_small(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Returns the rows to reconcile now. Fan-outs are expanded, and what is large is put back.

        Each object gets a row before its keys are written, so a writer that dies leaves a trace.
        """
        reader = self.reconciler.reader
        changes = {row.target: row for row in sorted(rows, key=lambda row: row.attempts)}
        awaited = self.reconciler.translation.awaited(ids_in(changes, TargetKind.PORTS_OF_PROJECT))
        scopes = reader.expand(
            [
                target
                for target in changes
                if not (target.kind is TargetKind.PORTS_OF_PROJECT and target.id in awaited)
            ]
        )
        # An object that has a row here already needs no second one.
        scopes = {
            target: scope.difference(changes) if target.kind in FAN_OUTS else scope
            for target, scope in scopes.items()
        }
        sizes = reader.policy_sizes(_sized_ids(Scope().union(*scopes.values())))

        # One request may also change many ports directly, as by deleting their SLAAC subnet.
        direct = [row for row in rows if row.target.kind is TargetKind.PORT and row.request_id]
        by_request = Counter(row.request_id for row in direct)
        large = {
            row.target for row in direct if by_request[row.request_id] > _MOST_PORTS_WHEN_SMALL
        }
        ports = 0
        for target, scope in sorted(scopes.items(), key=lambda item: len(item[1])):
            ports += len(scope) * (target.kind in FAN_OUTS)
            size = sum(sizes[group].bytes for group in _sized_ids(scope) & sizes.keys())
            is_wide = target.kind in FAN_OUTS and ports > _MOST_PORTS_WHEN_SMALL
            if is_wide or size > _MOST_POLICY_BYTES_WHEN_SMALL:
                large.add(target)
        if waiting := [row for row in rows if row.target not in scopes]:
            self.settle(waiting, {row.target: NO_KEYSTONE for row in waiting})

        # A fan-out to nothing is deleted with the other rows, after the API call has returned.
        moved = {
            target
            for target, scope in scopes.items()
            if scope and (target in large or target.kind in FAN_OUTS)
        }
        for_now: list[Row] = []
        for_later: list[Row] = []
        for target in moved:
            row = changes[target]
            if target in large:
                for_later += (
                    row.renewed(target=each, large=True, delay=0) for each in scopes[target]
                )
            else:
                claim = {"is_claimed": True, "delay": CLAIM_SECONDS}
                for_now += (row.renewed(target=each, **claim) for each in scopes[target])
        self.queue.add(for_now)
        self.queue.replace((row for row in rows if row.target in moved), for_later)
        return for_now + [row for row in rows if row.target in scopes and row.target not in moved]

    def _pace(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Returns the large rows to reconcile now. Policies that must wait are put back."""
        sizes = self.reconciler.reader.policy_sizes(_sized_ids(row.target for row in rows))
        waits = self.budgets.waits({size.project_id for size in sizes.values()}) if sizes else {}
        taken: dict[str, int] = {}
        for_now, put_back = [], {}
        for row in rows:
            size = sizes.get(row.target.id)
            if size and (wait := waits.get(size.project_id)):
                self.backlog_log.paced(row, size.project_id, wait)
                put_back[row] = row.renewed(delay=wait, last_error="")
            elif (
                size and row.target.id not in taken and sum(taken.values()) > _POLICY_BYTES_PER_PASS
            ):
                put_back[row] = row.renewed(delay=0)
            else:
                taken[row.target.id] = size.bytes if size else 0
                for_now.append(row)
        self.queue.replace(put_back, list(put_back.values()))
        return for_now

    def _reconcile(self, rows: Sequence[Row], on_written: Callable[[], object]) -> Outcome:
        if not (rows := [row for row in rows if row.target.kind not in FAN_OUTS]):
            return Outcome()
        reconciler, keyspace = self.reconciler, self.reconciler.keyspace
        scope = Scope(row.target for row in rows)
        if tried := [object_of(row.target, keyspace) for row in rows if row.attempts]:
            # An earlier writer may be paused, or its request still on the way. And if it died
            # before its check, it may have left a key that no row names.
            reconciler.store.raise_fence()
            ports = {object_id for phase, object_id in tried if phase is Phase.ENDPOINTS}
            scope = scope.union(reconciler.reader.find_keys_of(ports))

        outcome = reconciler.reconcile(scope, on_written)
        on_written()
        self._log(rows, outcome)
        if rows[0].large:
            self._charge(outcome)
        if (outcome.changes or tried) and not outcome.error:
            self.cover_writes()
        return outcome

    def _log(self, rows: Sequence[Row], outcome: Outcome) -> None:
        change_log = RequestChangeLog(self.reconciler.keyspace, rows)
        is_repeat = all(row.last_error for row in rows) and not outcome.changes
        if not is_repeat:
            change_log.outcome(outcome)
        # While Keystone is away, the line that defers each project says the same.
        if NO_KEYSTONE not in outcome.retry.values():
            for warning in outcome.shared_warnings:
                if self.backlog_log.reminders.is_due(warning.reason):
                    change_log.warning(warning.as_notice())

    def _charge(self, outcome: Outcome) -> None:
        written: Counter[str] = Counter()
        for change in outcome.changes:
            if change.etcd_key.kind in (Kind.POLICY, Kind.NETWORK_SET) and change.new:
                written[change.etcd_key.owner] += len(change.new)
        for group_id, size in self.reconciler.reader.policy_sizes(written).items():
            self.budgets.charge(size.project_id, written[group_id])


def _sized_ids(targets: Iterable[Target]) -> set[str]:
    return {target.id for target in targets if target.kind in PACED_KINDS}


def new_row(target: Target, request_id: str = "", delay: int = 0) -> Row:
    return Row(new_id(), target, request_id=request_id, delay=delay)
