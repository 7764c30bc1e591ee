"""Apply a plan, in an order in which an endpoint never lacks what it depends on."""

import itertools
from collections.abc import Iterator
from concurrent.futures import Future

from networking_calico import background
from networking_calico.errors import Error, StoppedError
from networking_calico.etcd.store import Store, Write
from networking_calico.model.keys import Kind
from networking_calico.resync.journal import Journal
from networking_calico.resync.plan import Action, Change
from networking_calico.resync.planner import Plan
from networking_calico.resync.result import Result
from networking_calico.resync.scope import PHASE_OF

# Enough to keep etcd busy while the last batch is logged, and few enough to leave room for hooks.
_BATCHES_UNDER_WAY = 3


def steps(plan: Plan) -> list[list[Change]]:
    """Writes by kind, then deletes by kind in the reverse order. A step ends before the next."""
    by_step: dict[tuple[Kind, bool], list[Change]] = {
        **{(kind, False): [] for kind in Kind},
        **{(kind, True): [] for kind in reversed(Kind)},
    }
    for phase in plan.values():
        for change in phase.changes:
            by_step[change.place.kind, change.action is Action.DELETE].append(change)
    return [sorted(step, key=lambda change: change.place.key) for step in by_step.values() if step]


class Writer:
    """Every write is conditional on the key's revision as read."""

    def __init__(self, store: Store, journal: Journal) -> None:
        self._store = store
        self._journal = journal

    def apply(self, plan: Plan, result: Result) -> list[Change]:
        """Record what is written in the result. Returns the changes that lost a race."""
        lost = []
        total = sum(len(phase.changes) for phase in plan.values())
        done = itertools.count(1)
        for step in steps(plan):
            phase = result.phases[PHASE_OF[step[0].place.kind]]
            with phase.timing("create_ms"):
                for change, was_written in self._apply_step(step):
                    if was_written:
                        phase.changes.append(change)
                        self._journal.changed(change)
                    else:
                        lost.append(change)
                        self._journal.lost_race(change)
                    self._journal.progress("Writing to etcd", next(done), total)
        return lost

    def _apply_step(self, step: list[Change]) -> Iterator[tuple[Change, bool]]:
        """After a failure no batch is begun, but those under way are still accounted for."""
        changes = {change.place.key: change for change in step}
        failures: list[Error] = []
        writes = (
            Write(key, change.new, change.old.revision if change.old else 0)
            for key, change in changes.items()
        )
        batches = itertools.takewhile(lambda _: not failures, self._store.batches(writes))
        commit: Future[set[str]]
        for batch, commit in background.overlap(
            self._store.commit_each, batches, _BATCHES_UNDER_WAY
        ):
            try:
                written = commit.result()
            except Error as error:
                failures.append(error)
                if not isinstance(error, StoppedError):
                    for write in batch:
                        self._journal.failed(changes[write.key], error)
            else:
                yield from ((changes[write.key], write.key in written) for write in batch)
        if failures:
            raise failures[0]
