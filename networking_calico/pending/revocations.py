"""Before a write opens traffic, write the pending revocations that bear on it.

Otherwise a group's new rule could admit a port whose departure from the group is still pending.
The table is read after Neutron, so a revocation that is older than that read is either in etcd
already, or has a row.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from networking_calico import mirror
from networking_calico.mirror.object_type import Backends
from networking_calico.model.plan import KEY, Scope, Target
from networking_calico.pending.sizing import MOST_BYTES_WHEN_SMALL
from networking_calico.pending.table import NO_PROJECT, PendingTable, Row, smallest_within
from networking_calico.reconciler.outcome import Outcome
from networking_calico.reconciler.reconciler import Reconciliation, hold_everything
from networking_calico.reconciler.scope import Work, estimate_sizes, expand, neighbours
from networking_calico.util.errors import UnavailableError


class Limits(NamedTuple):
    """How much of others' work to take along. Past that, one's own gains wait."""

    rows: float
    bytes_per_project: float


# The rows include the writer's own, so there is room for more than a batch.
FOR_SMALL_WORK = Limits(1500, MOST_BYTES_WHEN_SMALL)
FOR_LARGE_WORK = Limits(1500, math.inf)
UNLIMITED = Limits(math.inf, math.inf)


class RevocationsFirst:
    """A reconciliation's ``before_opening``. It leaves the rows to whoever takes them."""

    def __init__(self, backends: Backends, limits: Limits) -> None:
        self._backends = backends
        self._table = PendingTable(backends.database)
        self._limits = limits
        self._closed: set[str] = set()  # the IDs of the rows whose losses have been written

    def __call__(self, gaining: Scope, in_hand: Scope) -> Outcome:
        if not (backlogs := self._table.closing_backlogs()):
            return Outcome()
        awaited = {
            target: {each or NO_PROJECT for each in project_ids} & backlogs.keys()
            for target, project_ids in neighbours(self._backends, gaining).items()
        }
        relevant = {each: backlogs[each] for own in awaited.values() for each in own}
        chosen = smallest_within(relevant, self._limits.rows)
        rows = [row for row in self._table.closing_rows(chosen) if row.id not in self._closed]
        scopes = self._scopes_by_project(rows, in_hand)
        blocked = (relevant.keys() - chosen) | self._too_large(scopes)

        taken = Scope().union(*(own for each, own in scopes.items() if each not in blocked))
        closed = self._close(taken)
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

    def _scopes_by_project(self, rows: Collection[Row], in_hand: Scope) -> dict[str, set[Target]]:
        fan_outs = {row.target for row in rows if row.target.kind in mirror.FAN_OUT_KINDS}
        expansions = expand(self._backends, fan_outs)
        scopes: dict[str, set[Target]] = defaultdict(set)
        for row in rows:
            if row.target.kind != KEY or self._backends.keyspace.owns(row.target.id):
                scopes[row.closes_for] |= expansions.get(row.target, {row.target}) - in_hand
        return scopes

    def _too_large(self, scopes: Mapping[str, set[Target]]) -> set[str]:
        sizes = estimate_sizes(self._backends, set().union(*scopes.values()))
        return {
            project_id
            for project_id, own in scopes.items()
            if sum(sizes.get(target, 0) for target in own) > self._limits.bytes_per_project
        }

    def _close(self, scope: Scope) -> Outcome:
        outcome = Outcome()
        for page in Work.of(scope, self._backends.keyspace).sized_pages(self._backends):
            closing = Reconciliation(self._backends, page, hold_everything)
            if (outcome := outcome.followed_by(closing.finish())).error:
                break
        return outcome
