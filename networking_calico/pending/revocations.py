"""Before a write opens traffic, write the pending revocations that bear on it.

Otherwise a group's new rule could admit a port whose departure from the group is still pending.
The table is read after Neutron, so a revocation that is older than that read is either in etcd
already, or has a closing row.
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from networking_calico import mirror
from networking_calico.etcd.errors import FullError
from networking_calico.mirror.object_type import Backends
from networking_calico.model.plan import KEY, Action, Outcome, Scope, Target
from networking_calico.model.write_order import is_cut_off_by_its_closing_half
from networking_calico.pairing.state import MarkerRow
from networking_calico.pending.sizing import BYTES_PER_LARGE_BATCH, MOST_BYTES_WHEN_SMALL
from networking_calico.pending.table import NO_PROJECT, PendingTable, Row, smallest_within
from networking_calico.reconciler.reconciler import (
    PlanFilter,
    Reconciliation,
    all_of_it,
    hold_everything,
)
from networking_calico.reconciler.scope import Work, estimate_sizes, expand, neighbours, object_of
from networking_calico.sources import statuses
from networking_calico.util.errors import Error, StoppedError, UnavailableError


class Limits(NamedTuple):
    """How much of other rows' revocations a writer will write. Past that, its own gains wait."""

    rows: float
    bytes: float


# The writer's own rows count too, so the limit must exceed one batch.
FOR_SMALL_WORK = Limits(1500, MOST_BYTES_WHEN_SMALL)
FOR_LARGE_WORK = Limits(1500, BYTES_PER_LARGE_BATCH)
UNLIMITED = Limits(math.inf, math.inf)

_FEW_ROWS = 20
# Enough to find two bad objects in a page. With more failures, the cause is probably a general one.
_MOST_FAILURES = 20
_GENERAL_FAULTS = (UnavailableError, FullError, StoppedError)


def enabled_ports(backends: Backends, port_ids: Collection[str]) -> set[str]:
    """Those that are neither deleted nor disabled. One that can't be read counts as enabled."""
    with backends.database.snapshot() as snapshot:
        ports, unreadable = mirror.PORTS.read_each(snapshot, port_ids)
    return {p.id for p in ports.values() if p.admin_state_up and p.network_is_up}.union(unreadable)


def _sparing_running_vms(backends: Backends, planned: Outcome) -> Outcome:
    """The part of a plan that rows from a backup may write.

    A port may have moved since the backup, or been given other addresses or groups. So an endpoint
    that Felix reports up is neither deleted nor stripped bare, unless its port is deleted or
    disabled.
    """
    # A key that is no newer than this has missed nothing that the backup lacks.
    backed_up_at = MarkerRow(backends.database, backends.keyspace).read().revision
    doomed = (
        each.etcd_key
        for each in planned.changes
        if each.action is Action.DELETE
        or (each.old and each.old.revision > backed_up_at and is_cut_off_by_its_closing_half(each))
    )
    running = statuses.reported_up(backends.store, backends.keyspace, doomed)
    enabled = enabled_ports(backends, {each.owner for each in running})
    spared = {each for each in running if each.owner in enabled}
    changes = (each for each in planned.changes if each.etcd_key not in spared)
    return dataclasses.replace(planned, changes=tuple(changes))


class RevocationsFirst:
    """Called by a reconciliation before it opens traffic, with the objects that would gain.

    It writes the losses of the closing rows of those objects' projects. If it can't, the outcome
    holds those objects back. It deletes no row: whoever takes a row still reconciles it in full.
    """

    def __init__(
        self, backends: Backends, limits: Limits, permitted: PlanFilter = all_of_it
    ) -> None:
        self._backends = backends
        self._permitted = permitted
        self._table = PendingTable(backends.database)
        self._limits = limits
        self._closed: set[str] = set()  # the IDs of the rows whose losses have been written

    def __call__(self, gaining: Scope, in_hand: Scope) -> Outcome:
        backlogs = self._table.closing_backlogs()
        # Usually the only closing rows are the writer's own, if there are any.
        if sum(backlogs.values()) <= _FEW_ROWS and all(
            row.target in in_hand for row in self._table.closing_rows(backlogs)
        ):
            return Outcome()
        # For each gaining object, the projects with closing rows that bear on it.
        awaited = {
            target: {each or NO_PROJECT for each in project_ids} & backlogs.keys()
            for target, project_ids in neighbours(self._backends, gaining).items()
        }
        relevant = {each: backlogs[each] for own in awaited.values() for each in own}
        chosen = smallest_within(relevant, self._limits.rows)
        rows = [row for row in self._table.closing_rows(chosen) if row.id not in self._closed]
        targets = self._targets_of(rows, in_hand)
        scopes: dict[str, set[Target]] = defaultdict(set)
        for row in rows:
            scopes[row.closes_for] |= targets[row]
        blocked = (relevant.keys() - chosen) | self._too_large(scopes)

        taken = Scope().union(*(own for each, own in scopes.items() if each not in blocked))
        fresh = taken & Scope().union(*(targets[row] for row in rows if not row.is_from_backup))
        closed = self._close(fresh, self._permitted)
        if not closed.error:
            sparing = functools.partial(_sparing_running_vms, self._backends)
            closed = closed.followed_by(self._close(taken - fresh, sparing))
        if any(target.kind not in mirror.FAN_OUT_KINDS for target in closed.retry):
            blocked |= {each for each, own in scopes.items() if own}
        self._closed.update(
            row.id for row in rows if row.closes_for not in blocked and row.target not in in_hand
        )
        return Outcome(
            changes=closed.changes,
            held=Scope(target for target, own in awaited.items() if own & blocked),
            error=closed.error if isinstance(closed.error, UnavailableError) else None,
        )

    def _targets_of(self, rows: Collection[Row], in_hand: Scope) -> dict[Row, set[Target]]:
        """What each row stands for, less what is in hand, and less any key of another region."""
        fan_outs = {row.target for row in rows if row.target.kind in mirror.FAN_OUT_KINDS}
        expansions, owns = expand(self._backends, fan_outs), self._backends.keyspace.owns
        left_out = in_hand | {
            e.target for e in rows if e.target.kind == KEY and not owns(e.target.id)
        }
        return {row: set(expansions.get(row.target, {row.target})) - left_out for row in rows}

    def _too_large(self, scopes: Mapping[str, set[Target]]) -> set[str]:
        sizes = estimate_sizes(self._backends, set().union(*scopes.values()))
        totals = {each: sum(sizes.get(target, 0) for target in scopes[each]) for each in scopes}
        return totals.keys() - smallest_within(totals, self._limits.bytes)

    def _close(self, scope: Scope, permitted: PlanFilter) -> Outcome:
        outcome, backends = Outcome(), self._backends
        for page in Work.of(scope, backends.keyspace).sized_pages(backends):
            losses = Reconciliation(backends, page, hold_everything, permitted=permitted)
            outcome = outcome.followed_by(losses.finish())
            if outcome.error:
                break
        return outcome


class BackgroundReconciliation:
    """The way in which hooks, workers and drift repair reconcile a scope.

    Pending revocations are written before anything gains. If etcd refuses the scope, it is bisected
    so that only the objects at fault are left to retry. ``only_losses`` is for rows from a backup.
    """

    def __init__(
        self,
        backends: Backends,
        scope: Scope,
        limits: Limits,
        as_error: Callable[[Exception], Error],
        permitted: PlanFilter = all_of_it,
        *,
        only_losses: bool = False,
    ) -> None:
        self._only_losses = only_losses
        self._permitted = (
            functools.partial(_sparing_running_vms, backends) if only_losses else permitted
        )
        self._backends = backends
        self._limits = limits
        self._as_error = as_error
        self._whole = self._reconciliation(scope)

    def write(self) -> None:
        self._whole.write()

    def finish(self) -> Outcome:
        """The outcome has an error only if the fault is a general one, such as an outage."""
        outcome = self._whole.finish()
        if outcome.error is None or isinstance(outcome.error, _GENERAL_FAULTS):
            return outcome
        return self._bisect(dataclasses.replace(outcome, error=None))

    def _reconciliation(self, scope: Scope) -> Reconciliation:
        backends, permitted = self._backends, self._permitted
        revocations = RevocationsFirst(backends, self._limits, permitted)
        before = hold_everything if self._only_losses else revocations
        return Reconciliation(backends, scope, before, self._as_error, permitted=permitted)

    def _bisect(self, outcome: Outcome) -> Outcome:
        by_object: dict[tuple[str, str], list[Target]] = defaultdict(list)
        for target in outcome.retry:
            if target.kind not in mirror.FAN_OUT_KINDS:
                object_type, object_id = object_of(target, self._backends.keyspace)
                by_object[object_type.name, object_id].append(target)

        suspects, failures = [sorted(by_object)], 0
        while suspects:
            objects = suspects.pop()
            middle = len(objects) // 2
            for half in (objects[:middle], objects[middle:]) if middle else ():
                scope = Scope(target for each in half for target in by_object[each])
                tried = self._reconciliation(scope).finish()
                others = {each: why for each, why in outcome.retry.items() if each not in scope}
                outcome = dataclasses.replace(outcome, retry=others).followed_by(tried)
                if tried.error:
                    failures += 1
                    if isinstance(tried.error, _GENERAL_FAULTS) or failures == _MOST_FAILURES:
                        return outcome
                    suspects.append(half)
        return dataclasses.replace(outcome, error=None)
