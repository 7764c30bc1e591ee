"""The one reconciler. Hooks, workers and the command differ only in the scopes that they hand it.

docs/architecture.rst has the numbered rules that this follows, and why they are enough.
"""

import dataclasses
from collections.abc import Callable, Container, Iterable, Mapping

import tenacity

from networking_calico.errors import Error
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace
from networking_calico.resync import timing, writer
from networking_calico.resync.audit import Audit
from networking_calico.resync.outcome import Outcome
from networking_calico.resync.plan import Change, Plan, in_steps
from networking_calico.resync.reader import BothSides, Reader
from networking_calico.resync.scope import (
    PHASE_OF,
    Phase,
    Scope,
    TargetKind,
    object_of,
    phases_in,
    scope_of,
)
from networking_calico.resync.translation import Translation

MAX_ROUNDS = 8

# A compaction may take away the revision at which etcd is being read.
again_if_compacted = tenacity.retry(
    retry=tenacity.retry_if_exception_type(RevisionGoneError),
    stop=tenacity.stop_after_attempt(4),
    reraise=True,
)

_BUG = "it met a bug in networking-calico; the log has the details"
NO_KEYSTONE = "Keystone did not answer, so project labels may be missing"
_UNANSWERED = "etcd did not answer a write, which may yet be applied"
_UNSETTLED = f"it was still changing after {MAX_ROUNDS} rounds"


class Reconciler:
    """Brings a scope in etcd into line with Neutron. Safe beside any number of others.

    A scope has no fan-outs, and is small enough to hold in memory: see ``Reader.expand`` and
    ``pages``. An expected fault is never raised; it is the outcome's ``error``.
    """

    def __init__(
        self,
        keyspace: Keyspace,
        reader: Reader,
        translation: Translation,
        store: Store,
        audit: Audit,
        *,
        adds_missing_policies: bool,
    ) -> None:
        self.keyspace = keyspace
        self.reader = reader
        self.translation = translation
        self.store = store
        self.audit = audit
        self._adds_missing_policies = adds_missing_policies

    def reconcile(
        self,
        scope: Scope,
        on_written: Callable[[], object] = lambda: None,
        keyless: Container[str] = (),
    ) -> Outcome:
        """``on_written`` is called once etcd is right as far as we know, ahead of the check.

        ``keyless`` are ports that a scan found to have no key. If one has by now, its create loses
        the race, and the next round reads it.
        """
        outcome, again = self._round(scope, on_written, keyless)
        for _ in range(MAX_ROUNDS - 1):
            if not again:
                return outcome
            later, again = self._round(again, on_written)
            outcome = outcome.followed_by(later)
        unsettled = tuple(sorted(target.id for target in again))
        return outcome.followed_by(
            Outcome(unsettled=unsettled, retry=dict.fromkeys(again, _UNSETTLED))
        )

    def preview(self, scope: Scope) -> Outcome:
        """Write nothing. The outcome's changes are those that ``reconcile`` would make."""
        try:
            return self._look(scope)[1]
        except Error as error:
            return self._stopped(scope, error)

    def _round(
        self, scope: Scope, on_written: Callable[[], object], keyless: Container[str] = ()
    ) -> tuple[Outcome, Scope]:
        """Also returns what must go round again: lost races, and writes that Neutron overtook."""
        try:
            sides, planned = self._look(scope, keyless)  # rules 1 and 2
        except Error as error:
            return self._stopped(scope, error), Scope()  # rule 5
        if not planned.changes:
            return planned, Scope()

        unanswered_before = self.store.unanswered
        written = writer.write(self.store, planned.changes, sides.revision)  # rules 3 and 7
        outcome = dataclasses.replace(
            planned,
            changes=written.changes,
            lost=written.lost,
            failed=written.failed,
            spans=planned.spans + written.spans,
        )
        keys = _keys_of(planned.changes)
        if written.error:
            undone = phases_in(keys - _keys_of(written.changes), self.keyspace)
            return outcome.followed_by(_failure(scope | keys, written.error, undone)), Scope()
        if not written.lost:
            on_written()

        try:
            overtaken, spans = self._overtaken(planned.changes, sides)  # rule 4
        except Error as error:
            return outcome.followed_by(_failure(scope | keys, error, frozenset())), Scope()
        doubtful = keys if self.store.unanswered != unanswered_before else ()
        checked = Outcome(retry=dict.fromkeys(doubtful, _UNANSWERED), spans=spans)
        return outcome.followed_by(checked), _keys_of(written.lost) | overtaken

    @again_if_compacted
    def _look(self, scope: Scope, keyless: Container[str] = ()) -> tuple[BothSides, Outcome]:
        checks_policies = self._adds_missing_policies
        sides = self.reader.read(scope, checks_policies=checks_policies, keyless=keyless)
        # A policy that an endpoint lacks may in turn lack a set.
        while sides.lacking:
            scope |= sides.lacking
            sides = self.reader.read(scope)
        timed, plans = timing.Stopwatch(), {}
        for phase in Phase:
            with timed(phase, timing.COMPARE):
                plans[phase] = self.translation.plan(phase, sides)
        return sides, self._as_outcome(scope, plans, sides.spans + timed.spans)

    def _as_outcome(
        self, scope: Scope, plans: Mapping[Phase, Plan], spans: tuple[timing.Span, ...]
    ) -> Outcome:
        endpoints = plans[Phase.ENDPOINTS]
        awaited = scope_of(TargetKind.PORTS_OF_PROJECT, endpoints.awaited_projects)
        retry = dict.fromkeys(awaited, NO_KEYSTONE)
        if buggy := {(phase, bug.id) for phase, plan in plans.items() for bug in plan.bugs}:
            retry |= {each: _BUG for each in scope if object_of(each, self.keyspace) in buggy}
        steps = in_steps(change for plan in plans.values() for change in plan.changes)
        return Outcome(
            counts={phase: plan.counts for phase, plan in plans.items()},
            correct=tuple(key for plan in plans.values() for key in plan.correct),
            changes=tuple(change for step in steps for change in step),
            warnings=tuple(each for plan in plans.values() for each in plan.warnings),
            shared_warnings=endpoints.shared_warnings,
            bugs=tuple(bug for plan in plans.values() for bug in plan.bugs),
            retry=retry,
            spans=spans,
        )

    def _overtaken(
        self, changes: Iterable[Change], before: BothSides
    ) -> tuple[Scope, tuple[timing.Span, ...]]:
        """Read Neutron again. Returns the keys whose objects have changed since ``before``."""
        owned = [
            (PHASE_OF[change.etcd_key.kind], change.etcd_key)
            for change in changes
            if change.etcd_key.owner
        ]
        ids = {phase: {key.owner for own, key in owned if own is phase} for phase in before.records}
        now = self.reader.read_neutron(ids)
        overtaken = (
            key.key
            for phase, key in owned
            if now.of[phase].get(key.owner) != before.records[phase].get(key.owner)
        )
        return scope_of(TargetKind.KEY, overtaken), now.spans

    def _stopped(self, scope: Scope, error: Error) -> Outcome:
        return _failure(scope, error, phases_in(scope, self.keyspace))


def _failure(retry: Scope, error: Error, unfinished: frozenset[Phase]) -> Outcome:
    return Outcome(retry=dict.fromkeys(retry, str(error)), error=error, unfinished=unfinished)


def _keys_of(changes: Iterable[Change]) -> Scope:
    return scope_of(TargetKind.KEY, (change.etcd_key.key for change in changes))
