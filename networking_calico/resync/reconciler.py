"""The one reconciler. Hooks, the startup worker and the command differ only in their scope.

docs/architecture.rst has the rules that this follows, and why they are enough.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

import tenacity

from networking_calico.errors import Error
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.resync import guard
from networking_calico.resync.journal import Journal
from networking_calico.resync.plan import Action, Change
from networking_calico.resync.planner import Plan, Planner
from networking_calico.resync.reader import Reader, Records
from networking_calico.resync.result import Result
from networking_calico.resync.scope import OBJECT_TYPE_OF, PHASE_OF, Phase, Scope
from networking_calico.resync.writer import Writer, steps

_MAX_ROUNDS = 8
_READS_PER_ROUND = 4
# Together about as long as a hook may take to write a change that Neutron has committed.
_PAUSES_BEFORE_LOOKING_AGAIN = (0.5, 1.5)


class UnsettledError(Error):
    """Some objects are not right yet. All the others are."""


class Reconciler:
    """Brings a scope in etcd into line with Neutron. Safe beside any number of others."""

    def __init__(
        self,
        reader: Reader,
        planner: Planner,
        writer: Writer,
        journal: Journal,
        *,
        max_delete_percent: int,
        adds_missing_policies: bool,
    ) -> None:
        self.reader = reader
        self._planner = planner
        self._writer = writer
        self._journal = journal
        self._max_delete_percent = max_delete_percent
        self._adds_missing_policies = adds_missing_policies

    def run(self, scope: Scope, result: Result | None = None) -> Result:
        """Faults end up in the result, with the scope that is then outstanding."""
        result = result or Result()
        with self._concluding(scope, result):
            buggy = Scope()
            for round_number in range(_MAX_ROUNDS):
                records, plan = self._look(scope, result)
                if round_number == 0:
                    self._accept_first_plan(plan, scope, result)
                buggy |= self._report_notices(plan, result)
                scope = self._write_and_check(plan, records, result)
                if not scope:
                    break
            _settle(result, scope, buggy)
        return result

    def preview(
        self, scope: Scope, result: Result, pause: Callable[[float], object] = time.sleep
    ) -> Result:
        """Write nothing, and record in the result what ``run`` would do."""
        with self._concluding(scope, result):
            _, plan = self._look(scope, result)
            for seconds in _PAUSES_BEFORE_LOOKING_AGAIN:
                if _changes(plan):
                    pause(seconds)
                    self._drop_changes_in_flight(plan, result)
            self._accept_first_plan(plan, scope, result)
            buggy = self._report_notices(plan, result)
            for step in steps(plan):
                for change in step:
                    result.phases[PHASE_OF[change.place.kind]].changes.append(change)
                    self._journal.would_change(change)
            _settle(result, Scope(), buggy)
        return result

    @contextlib.contextmanager
    def _concluding(self, scope: Scope, result: Result) -> Iterator[None]:
        result.outstanding = scope
        try:
            yield
        except Error as error:
            result.error = error
        result.finish()
        self._journal.finished(result)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(RevisionGoneError),
        stop=tenacity.stop_after_attempt(_READS_PER_ROUND),
        reraise=True,
    )
    def _look(self, scope: Scope, result: Result) -> tuple[Records, Plan]:
        survey = self.reader.survey(scope, result)
        if self._adds_missing_policies and (groups := self.reader.groups_without_policy(survey)):
            survey = self.reader.survey(scope | Scope(groups=groups), result)
        return survey.records, self._planner.plan(survey, result)

    def _accept_first_plan(self, plan: Plan, scope: Scope, result: Result) -> None:
        for phase in OBJECT_TYPE_OF:
            counts, planned = result.phases[phase], plan[phase]
            counts.etcd_items, counts.neutron_items = planned.etcd_items, planned.neutron_items
            counts.correct = len(planned.correct)
            self._journal.correct(planned.correct, self.reader.keyspace)
        if not scope.everything or self._max_delete_percent >= guard.OFF:
            return
        try:
            self._consult_guard(plan)
        except guard.RefusedError:
            result.refused = True
            for phase, planned in plan.items():
                result.phases[phase].changes = planned.changes
            raise

    def _consult_guard(self, plan: Plan) -> None:
        ours = [plan[phase] for phase in OBJECT_TYPE_OF]
        actions = Counter(change.action for planned in ours for change in planned.changes)
        owned = sum(planned.etcd_items for planned in ours)
        guard.check_deletes(actions[Action.DELETE], owned, self._max_delete_percent)

        policies = plan[Phase.POLICY]
        missing = {each.place.owner for each in policies.changes if each.action is Action.CREATE}
        count_elsewhere = self.reader.policies_in_other_regions
        guard.check_region(actions[Action.CREATE], policies.neutron_items, missing, count_elsewhere)

    def _report_notices(self, plan: Plan, result: Result) -> Scope:
        """Returns the objects that met a bug."""
        for planned in plan.values():
            for warning in planned.warnings:
                if warning not in result.warnings:
                    result.warnings[warning] = None
                    self._journal.warning(warning)
            for bug in planned.bugs:
                self._journal.bug(bug)
        subnets, groups, ports = (
            frozenset(bug.id for bug in plan[phase].bugs) for phase in OBJECT_TYPE_OF
        )
        return Scope(subnets=subnets, groups=groups, ports=ports)

    def _write_and_check(self, plan: Plan, records: Records, result: Result) -> Scope:
        """Returns what must go round again: lost races, and writes that Neutron has overtaken."""
        changes = _changes(plan)
        if not changes:
            return Scope()
        result.outstanding |= Scope(keys=frozenset(change.place.key for change in changes))
        written_before = {phase: len(result.phases[phase].changes) for phase in plan}
        try:
            lost = self._writer.apply(plan, result)
        finally:
            result.finished_phases = _phases_written_out(plan, result, written_before)

        written = {phase: {each.place.owner for each in plan[phase].changes} for phase in records}
        now = self.reader.read_neutron(written, result)
        overtaken = [
            change
            for phase in records
            for change in plan[phase].changes
            if now[phase].get(change.place.owner) != records[phase].get(change.place.owner)
        ]
        return Scope(keys=frozenset(change.place.key for change in (*lost, *overtaken)))

    def _drop_changes_in_flight(self, plan: Plan, result: Result) -> None:
        """Keep a change only if it is still needed, and nobody has written its key since."""
        keys = frozenset(change.place.key for change in _changes(plan))
        _, again = self._look(Scope(keys=keys), result)
        still = {(change.place.key, change.old) for change in _changes(again)}
        for planned in plan.values():
            drift = []
            for change in planned.changes:
                if (change.place.key, change.old) in still:
                    drift.append(change)
                elif change.new is not None:
                    planned.correct.append(change.place.key)
            planned.changes = drift


def _changes(plan: Plan) -> list[Change]:
    return [change for planned in plan.values() for change in planned.changes]


def _phases_written_out(plan: Plan, result: Result, before: dict[Phase, int]) -> list[Phase]:
    """The phases before the first one that has changes left."""
    finished = []
    for phase in OBJECT_TYPE_OF:
        if len(result.phases[phase].changes) - before[phase] < len(plan[phase].changes):
            break
        finished.append(phase)
    return finished


def _settle(result: Result, unsettled: Scope, buggy: Scope) -> None:
    result.finished_phases = list(OBJECT_TYPE_OF)
    # An object that met a bug stays with the whole scope, which alone may know its old keys.
    result.outstanding = result.outstanding | unsettled if buggy else unsettled
    if buggy:
        ids = sorted(member for _, member in buggy.members())
        raise UnsettledError(
            f"a bug in networking-calico left {len(ids)} Neutron objects as they were in etcd, "
            f"among them {ids[0]}; the log has the details"
        )
    if unsettled:
        raise UnsettledError(
            f"{len(unsettled.keys)} keys were still changing after {_MAX_ROUNDS} rounds, among "
            f"them {min(unsettled.keys)!r}; run it again"
        )
