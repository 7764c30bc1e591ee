"""The one reconciler. Hooks, workers and the command differ only in the scopes that they hand it.

docs/architecture.rst has the numbered rules that this follows, and why they are enough.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import tenacity

from networking_calico import mirror
from networking_calico.etcd.errors import RevisionGoneError, WrongEtcdError
from networking_calico.etcd.store import Store, Write
from networking_calico.mirror.object_type import Backends, ObjectType, Readable, Records
from networking_calico.model.keys import EtcdKey
from networking_calico.model.plan import (
    KEY,
    Action,
    Change,
    Code,
    Miss,
    Notice,
    Outcome,
    Scope,
    Sides,
    Target,
    scope_of,
)
from networking_calico.model.write_order import WriteOrder, WriteStep
from networking_calico.reconciler.outcome import COMPARE, ETCD_READ, NEUTRON_READ, WRITE, Stopwatch
from networking_calico.reconciler.scope import object_of
from networking_calico.util import threads
from networking_calico.util.errors import Error, StoppedError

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
# Called with each round's plan. It returns the part that may be written, or raises.
PlanFilter = Callable[[Outcome], Outcome]

# Above this many keys, listing the few LiveMigrations is cheaper than asking for each port's.
_LIST_MIGRATIONS_ABOVE_KEYS = 64


# Enough to keep etcd busy, and few enough to leave room for hooks.
_BATCHES_UNDER_WAY = 2


class _BothSides(NamedTuple):
    """Neutron's and etcd's data for a scope. A stored key's object is gone if it has no record."""

    revision: int
    sides: Mapping[ObjectType, Sides]
    unreadable: tuple[Notice, ...]  # objects that are left out of ``sides``, with their keys
    lacking: Scope  # what the scope's resources depend on, and etcd doesn't have


def hold_nothing(_gaining: Scope, _scope: Scope) -> Outcome:
    return Outcome()


def hold_everything(gaining: Scope, _scope: Scope) -> Outcome:
    return Outcome(held=gaining)


def all_of_it(planned: Outcome) -> Outcome:
    return planned


def _reraise_bug(fault: Exception) -> Error:
    if isinstance(fault, Error):
        return fault
    raise fault


class Reconciliation:
    """Brings one scope in etcd into line with Neutron. Safe beside any number of others.

    The scope has no fan-outs, and at most ``PAGE_SIZE`` objects. An expected fault is never
    raised: it becomes the outcome's ``error``. With ``as_error``, so does a bug.

    etcd is not asked for the keys of ports that a scan found ``keyless``. A key that has been made
    since fails its create's condition, and is read in the next round.
    """

    def __init__(
        self,
        backends: Backends,
        scope: Scope,
        before_opening: BeforeOpening = hold_nothing,
        as_error: Callable[[Exception], Error] = _reraise_bug,
        timed: Stopwatch | None = None,
        keyless: Container[str] = (),
        permitted: PlanFilter = all_of_it,
    ) -> None:
        self._backends = backends
        self._permitted = permitted
        self._keyless = keyless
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
                self._to_do |= self._overtaken()  # rule 4: whoever writes, checks again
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
        keyless, self._keyless = self._keyless, ()
        reading, planned = _plan(self._backends, self._to_do, self._timed, keyless)  # rules 1, 2, 5
        planned = self._permitted(planned)
        order = WriteOrder(planned.changes, self._backends.keyspace)
        cleared = self._clear_the_way(order, planned, keyless)
        self._add(dataclasses.replace(planned, changes=()).followed_by(cleared))

        steps = order.steps({target.id for target in cleared.held})
        keys = [change.etcd_key for step in steps for change in step.changes]
        for key in keys:
            records = reading.sides[mirror.TYPE_OF_KIND[key.kind]].records
            self._unchecked[key] = records.get(key.owner)
        unanswered_before = store.unanswered
        written = write_steps(store, steps, reading.revision, self._timed)  # rules 3 and 7
        if store.unanswered != unanswered_before:
            written = dataclasses.replace(written, retry=dict.fromkeys(_scope(keys), _UNANSWERED))
        self._add(written)

        halves = (c for c in written.changes if c.is_partial and _target(c) not in cleared.held)
        missed = (change for change, _ in written.missed)
        self._to_do = _scope(change.etcd_key for change in (*halves, *missed))

    def _clear_the_way(
        self, order: WriteOrder, planned: Outcome, keyless: Container[str]
    ) -> Outcome:
        if not order.opening:
            return Outcome()
        # This round can't write the losses of a port whose keys it has not read.
        in_hand = Scope(e for e in self._to_do.difference(planned.retry) if e.id not in keyless)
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
        now = _read_neutron(self._backends, ids, self._timed)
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
def _plan(
    backends: Backends, scope: Scope, timed: Stopwatch, keyless: Container[str] = ()
) -> tuple[_BothSides, Outcome]:
    reading = _read_both_sides(backends, scope, timed, keyless)
    # Add missing dependencies until there are none: an endpoint's policy may itself need a set.
    while reading.lacking:
        scope |= reading.lacking
        reading = _read_both_sides(backends, scope, timed, keyless)

    planned = Outcome(notices=reading.unreadable)
    for object_type, sides in reading.sides.items():
        with timed(object_type, COMPARE):
            own = object_type.plan(backends, sides)
        planned = Outcome(
            counts={**planned.counts, **own.counts},
            correct=planned.correct + own.correct,
            changes=planned.changes + own.changes,
            notices=planned.notices + own.notices,
            retry={**planned.retry, **own.retry},
        )
    after_bugs = _retries_after_bugs(backends, scope, planned.notices)
    return reading, dataclasses.replace(planned, retry={**planned.retry, **after_bugs})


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


def _read_both_sides(
    backends: Backends, scope: Scope, timed: Stopwatch, keyless: Container[str]
) -> _BothSides:
    """Note etcd's revision, then read Neutron, and then etcd as of that revision."""
    keyspace, store = backends.keyspace, backends.store
    ids: dict[ObjectType, set[str]] = defaultdict(set)
    keys: dict[ObjectType, set[str]] = defaultdict(set)
    for target in scope:
        object_type, object_id = object_of(target, keyspace)
        ids[object_type] |= {object_id} - {""}
        if target.kind == KEY:
            keys[object_type].add(target.id)

    revision = store.revision()
    records = _read_neutron(backends, ids, timed)

    sides, lacking, unreadable = {}, set(), list[Notice]()
    for object_type, (own, faults) in records.items():
        if faults:
            unreadable += (Notice(object_type.name, *each, Code.BUG) for each in faults.items())
            ids[object_type] -= faults.keys()
            keys[object_type] = {
                k for k in keys[object_type] if keyspace.parse(k).owner not in faults
            }
        wanted = keys[object_type].union(
            *(
                object_type.keys_of(keyspace, each, own.get(each))
                for each in ids[object_type]
                if each not in keyless
            )
        )
        # Check that the dependencies exist in the same request, which saves a hook a round trip.
        needed = _keys_of_needs(backends, object_type, own, scope)
        with timed(object_type, ETCD_READ):
            to_get = _without_absent_migrations(backends, wanted, revision).union(needed)
            stored = store.get(to_get, revision, without_value=needed)
        lacking |= {target for key, target in needed.items() if not stored.pop(key, None)}
        sides[object_type] = Sides(own, stored, wanted)
    return _BothSides(revision, sides, tuple(unreadable), Scope(lacking))


def _read_neutron(
    backends: Backends, ids: Mapping[ObjectType, Collection[str]], timed: Stopwatch
) -> dict[ObjectType, Readable]:
    """In one new transaction, which is closed before this returns."""
    found = {}
    with backends.database.snapshot() as snapshot:
        for object_type in mirror.TYPES_AND_SETTINGS:
            if object_type in ids:
                with timed(object_type, NEUTRON_READ):
                    found[object_type] = object_type.read_each(snapshot, ids[object_type])
    return found


def _keys_of_needs(
    backends: Backends, object_type: ObjectType, records: Records, scope: Scope
) -> dict[str, Target]:
    return {
        key: target
        for target in object_type.needs(backends, records)
        if target not in scope
        for key in mirror.TYPE_OF_TARGET[target.kind].keys_of(backends.keyspace, target.id, None)
    }


def _without_absent_migrations(backends: Backends, keys: set[str], revision: int) -> set[str]:
    prefix = backends.keyspace.migrations.prefix
    migrations = {key for key in keys if key.startswith(prefix)}
    if len(migrations) <= _LIST_MIGRATIONS_ABOVE_KEYS:
        return keys
    return keys - migrations.difference(backends.store.list_keys(prefix, revision))


def write_steps(
    store: Store, steps: Sequence[WriteStep], read_at: int, timed: Stopwatch
) -> Outcome:
    """Make each change on condition that its key is as it was at revision ``read_at``.

    After an error no further batch is sent, but those under way are waited for.
    """
    changes = [change for step in steps for change in step.changes]
    misses = {change.etcd_key.key: Miss.NOT_SENT for change in changes}
    errors: list[Error] = []
    for step in steps:
        writes = (
            Write(each.etcd_key.key, each.new, each.old.revision if each.old else 0, 0, read_at)
            for each in step.changes
        )
        batches = itertools.takewhile(lambda _: not errors, store.batches(writes))
        with timed(mirror.TYPE_OF_KIND[step.changes[0].etcd_key.kind], WRITE):
            for batch, commit in threads.overlap(store.commit_each, batches, _BATCHES_UNDER_WAY):
                try:
                    written, miss = commit.result(), Miss.LOST_RACE
                except Error as error:
                    errors.append(error)
                    written = set()
                    miss = Miss.NOT_SENT if isinstance(error, StoppedError) else Miss.FAILED
                misses |= {each.key: miss for each in batch}
                for key in written:
                    del misses[key]
        if step.closes and any(each.etcd_key.key in misses for each in step.changes):
            break
    results = [(change, misses.get(change.etcd_key.key)) for change in changes]
    return Outcome(
        changes=tuple(change for change, miss in results if not miss),
        missed=tuple((change, miss) for change, miss in results if miss),
        error=errors[0] if errors else None,
    )
