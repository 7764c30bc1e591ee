"""The one reconciler. Hooks, workers and the command differ only in the scopes that they hand it.

docs/architecture.rst has the numbered rules that this follows, and why they are enough.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import tenacity

from networking_calico import mirror
from networking_calico.errors import Error
from networking_calico.etcd.refusals import RevisionGoneError, WrongEtcdError
from networking_calico.mirror.object_type import Backends
from networking_calico.model.keys import EtcdKey
from networking_calico.model.notices import Code, Notice
from networking_calico.model.order import WriteOrder
from networking_calico.model.plan import Action, Change
from networking_calico.model.targets import KEY, Scope, Target, scope_of
from networking_calico.reconciler import reader, writer
from networking_calico.reconciler.outcome import Outcome
from networking_calico.reconciler.scope import object_of
from networking_calico.reconciler.stopwatch import COMPARE, Stopwatch

MAX_ROUNDS = 8

# During a read, a compaction may take away its revision, or a worker may give the pair a new ID.
again_if_etcd_moved_on = tenacity.retry(
    retry=tenacity.retry_if_exception_type((RevisionGoneError, WrongEtcdError)),
    stop=tenacity.stop_after_attempt(4),
    reraise=True,
)

_BUG = "it met a bug in networking-calico; the log has the details"
_UNANSWERED = "etcd did not answer a write, which may yet be applied"
_UNSETTLED = f"it was still changing after {MAX_ROUNDS} rounds"

# Called before traffic is opened, with the objects that would gain and the scope that was read. It
# may close traffic outside that scope. Its outcome has those changes, and the objects to hold back.
BeforeOpening = Callable[[Scope, Scope], Outcome]


def hold_nothing(_gaining: Scope, _scope: Scope) -> Outcome:
    return Outcome()


def hold_everything(gaining: Scope, _scope: Scope) -> Outcome:
    return Outcome(held=gaining)


def _reraise_bug(fault: Exception) -> Error:
    if isinstance(fault, Error):
        return fault
    raise fault


class Reconciliation:
    """Brings one scope in etcd into line with Neutron. Safe beside any number of others.

    The scope has no fan-outs, and at most ``PAGE_SIZE`` objects. An expected fault is never
    raised: it becomes the outcome's ``error``. With ``as_error``, so does a bug.
    """

    def __init__(
        self,
        backends: Backends,
        scope: Scope,
        before_opening: BeforeOpening = hold_nothing,
        as_error: Callable[[Exception], Error] = _reraise_bug,
        timed: Stopwatch | None = None,
    ) -> None:
        self._backends = backends
        self._as_error = as_error
        self._before_opening = before_opening
        self._timed = timed or Stopwatch()
        self._outcome = Outcome()
        self._rounds = 0
        self._to_do = scope
        # The keys written since the last check, each with the record that it was made from.
        self._unchecked: dict[EtcdKey, object] = {}

    def write(self) -> None:
        """Write the changes, without the final check. A hook's API call may return after this."""
        try:
            while self._to_do and self._rounds < MAX_ROUNDS:
                self._rounds += 1
                self._write_once()
        except Exception as fault:  # noqa: BLE001 - ``as_error`` decides
            self._stop(self._as_error(fault))

    def finish(self) -> Outcome:
        """Write what is left. Then reread Neutron, and redo the objects that have changed."""
        self.write()
        while self._unchecked:
            try:
                self._to_do |= self._overtaken()  # rule 4
            except Exception as fault:  # noqa: BLE001 - as above
                self._stop(self._as_error(fault))
            self._unchecked = {}
            self.write()
        if not self._to_do:
            return self._outcome
        notices = (Notice(KEY, each.id, _UNSETTLED, Code.UNSETTLED) for each in sorted(self._to_do))
        left = Outcome(notices=tuple(notices), retry=dict.fromkeys(self._to_do, _UNSETTLED))
        return self._outcome.followed_by(left)

    def _write_once(self) -> None:
        store = self._backends.store
        reading, planned = _plan(self._backends, self._to_do, self._timed)  # rules 1, 2 and 5
        order = WriteOrder(planned.changes, self._backends.keyspace)
        cleared = self._clear_the_way(order, planned)
        self._add(dataclasses.replace(planned, changes=()).followed_by(cleared))

        steps = order.steps({target.id for target in cleared.held})
        keys = [change.etcd_key for step in steps for change in step.changes]
        for key in keys:
            records = reading.sides[mirror.TYPE_OF_KIND[key.kind]].records
            self._unchecked[key] = records.get(key.owner)
        unanswered_before = store.unanswered
        written = writer.write(store, steps, reading.revision, self._timed)  # rules 3 and 7
        if store.unanswered != unanswered_before:
            written = dataclasses.replace(written, retry=dict.fromkeys(_scope(keys), _UNANSWERED))
        self._add(written)

        halves = (c for c in written.changes if c.is_partial and _target(c) not in cleared.held)
        missed = (change for change, _ in written.missed)
        self._to_do = _scope(change.etcd_key for change in (*halves, *missed))

    def _clear_the_way(self, order: WriteOrder, planned: Outcome) -> Outcome:
        if not order.opening:
            return Outcome()
        in_hand = self._to_do.difference(planned.retry)
        cleared = self._before_opening(Scope(map(_target, order.opening)), in_hand)
        # A held object's ID would not find the old keys that it has yet to give up.
        deletions = (change for change in planned.changes if change.action is Action.DELETE)
        old_keys = _scope(each.etcd_key for each in deletions if _target(each) in cleared.held)
        return dataclasses.replace(cleared, held=cleared.held | old_keys)

    def _add(self, outcome: Outcome) -> None:
        self._outcome = self._outcome.followed_by(outcome)
        if outcome.error:
            raise outcome.error

    def _overtaken(self) -> Scope:
        """The unchecked keys whose objects have changed in Neutron since they were read."""
        owned = {key: mirror.TYPE_OF_KIND[key.kind] for key in self._unchecked if key.owner}
        ids = defaultdict(set)
        for key, object_type in owned.items():
            ids[object_type].add(key.owner)
        now = reader.read_neutron(self._backends, ids, self._timed)
        return _scope(
            key
            for key, own in owned.items()
            if now[own].records.get(key.owner) != self._unchecked[key]
        )

    def _stop(self, error: Error) -> None:
        doubtful = self._to_do | _scope(self._unchecked)
        self._outcome = self._outcome.followed_by(failure(doubtful, error))
        self._to_do, self._unchecked = Scope(), {}


def preview(backends: Backends, scope: Scope, timed: Stopwatch | None = None) -> Outcome:
    """Write nothing. The outcome's changes are those that a reconciliation would make."""
    try:
        return _plan(backends, scope, timed or Stopwatch())[1]
    except Error as error:
        return failure(scope, error)


def failure(scope: Scope, error: Error) -> Outcome:
    return Outcome(retry=dict.fromkeys(scope, str(error)), error=error)


@again_if_etcd_moved_on
def _plan(backends: Backends, scope: Scope, timed: Stopwatch) -> tuple[reader.Reading, Outcome]:
    reading = reader.read(backends, scope, timed)
    # Add missing dependencies until there are none: an endpoint's policy may itself need a set.
    while reading.lacking:
        scope |= reading.lacking
        reading = reader.read(backends, scope, timed)

    plans = {}
    for object_type, sides in reading.sides.items():
        with timed(object_type, COMPARE):
            plans[object_type] = object_type.plan(backends, sides)
    notices = (*reading.unreadable, *(each for plan in plans.values() for each in plan.notices))
    retry = {target: why for plan in plans.values() for target, why in plan.retry.items()}
    return reading, Outcome(
        counts={object_type: plan.counts for object_type, plan in plans.items()},
        correct=tuple(key for plan in plans.values() for key in plan.correct),
        changes=tuple(change for plan in plans.values() for change in plan.changes),
        notices=notices,
        retry={**retry, **_retries_after_bugs(backends, scope, notices)},
    )


def _retries_after_bugs(
    backends: Backends, scope: Scope, notices: Iterable[Notice]
) -> Mapping[Target, str]:
    if not (buggy := {notice.id for notice in notices if notice.code is Code.BUG}):
        return {}
    return {each: _BUG for each in scope if object_of(each, backends.keyspace)[1] in buggy}


def _target(change: Change) -> Target:
    return mirror.TYPE_OF_KIND[change.etcd_key.kind].target(change.etcd_key.owner)


def _scope(keys: Iterable[EtcdKey]) -> Scope:
    return scope_of(KEY, (each.key for each in keys))
