"""Put right the keys that the leader has found wrong, on a server that may repair unasked."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from oslo_log import log

from networking_calico import mirror
from networking_calico.drift.detect import pending_among
from networking_calico.drift.table import (
    FIGHT_REPAIRS,
    DriftTable,
    KeyState,
    WrongKey,
    describe_fight,
    name_keys,
    sample_of,
)
from networking_calico.mirror.object_type import Backends
from networking_calico.model.plan import KEY, Code, Outcome, Scope, ids_in, scope_of
from networking_calico.pairing.marker import Marker
from networking_calico.pairing.state import Side
from networking_calico.pending.revocations import (
    FOR_LARGE_WORK,
    BackgroundReconciliation,
)
from networking_calico.reconciler.outcome import ChangeLog, as_error
from networking_calico.reconciler.scope import PAGE_SIZE, Work, object_of
from networking_calico.resync import guard
from networking_calico.sources.statuses import reported_up
from networking_calico.util.text import printable
from networking_calico.util.threads import Throttle

LOG = log.getLogger(__name__)


class _DriftLog(ChangeLog):
    actor = "Drift repair"
    race_level = log.DEBUG


class Repairer:
    """Takes wrong keys from the table, and reconciles them. Any number may run, on any servers."""

    def __init__(self, backends: Backends, marker: Marker, is_over: Callable[[], bool]) -> None:
        self._backends = backends
        self._keyspace = backends.keyspace
        self._marker = marker
        self._is_over = is_over
        self._table = DriftTable(backends.database, backends.keyspace)
        self._reminders = Throttle()

    def step(self) -> None:
        """Work until nothing is due. Raises a fault that would stop the next page too."""
        while not self._is_over() and (taken := self._table.take_due(PAGE_SIZE)):
            # A database that is behind repairs nothing, and a wiped etcd gets a full resync.
            if self._marker.check().for_writing().state.unrepaired is not Side.NEITHER:
                return
            spared = self._protect_orphans({each.key for each in taken if each.is_orphan})
            # A key with pending work differs because Neutron has changed, which is no drift.
            spared |= pending_among(self._backends, (self._keyspace.parse(e.key) for e in taken))
            wrong = {each.key: each for each in taken if each.key not in spared}
            for page in Work.of(scope_of(KEY, wrong), self._keyspace).sized_pages(self._backends):
                self._repair(page, [wrong[key] for key in ids_in(page, KEY)])

    def _protect_orphans(self, orphans: set[str]) -> set[str]:
        """Pick the orphans that must not be deleted unasked, and mark them in the table.

        An orphan is a key whose object Neutron lacks. One that Felix reports up may belong to a VM
        that our database has lost. Many at once may be another cloud's.
        """
        if not orphans:
            return set()
        parsed = map(self._keyspace.parse, orphans)
        in_use = {each.key for each in reported_up(self._backends.store, self._keyspace, parsed)}
        self._table.spare(in_use, KeyState.IN_USE)
        if orphans == in_use or not self._are_many():
            return in_use
        self._table.spare(orphans - in_use, KeyState.KEPT)
        return orphans

    def _are_many(self) -> bool:
        """Apply the delete guard with a limit of 0%: these deletions are automatic."""
        if self._backends.settings.max_delete_percent >= guard.OFF:
            return False
        # The watch sees only new orphans. The guard may have found a whole cloud of older ones.
        last = guard.read_last_resync(self._backends.database, self._keyspace)
        if last and last.refused_to_delete:
            return True
        store, areas = self._backends.store, self._keyspace.own_areas(mirror.KINDS)
        owned = sum(store.count(area.prefix, 0) for area in areas)
        return (
            guard.too_many_deletes(guard.Totals(owned, self._table.count_orphans()), 0) is not None
        )

    def _repair(self, page: Scope, wrong: Sequence[WrongKey]) -> None:
        on_bug = functools.partial(as_error, actor=_DriftLog.actor)
        outcome = BackgroundReconciliation(self._backends, page, FOR_LARGE_WORK, on_bug).finish()
        left = (
            each
            for each in (*outcome.retry, *outcome.held)
            if each.kind not in mirror.FAN_OUT_KINDS
        )
        unfinished = {object_of(target, self._keyspace)[1] for target in left}
        done = [each for each in wrong if self._keyspace.parse(each.key).owner not in unfinished]
        written = {change.etcd_key.key for change in outcome.changes}
        self._log(outcome, [each for each in done if each.key in written])
        self._table.note_right(done, written)
        if outcome.error:
            raise outcome.error

    def _log(self, outcome: Outcome, repaired: Sequence[WrongKey]) -> None:
        """Log the repairs. A key that keeps coming back, or keeps failing, is logged rarely."""
        fought_over = {each.key for each in repaired if each.repairs + 1 >= FIGHT_REPAIRS}
        changes = tuple(each for each in outcome.changes if each.etcd_key.key not in fought_over)
        shown = Outcome(changes=changes)
        if outcome.retry and not outcome.error and self._reminders.is_due("unfinished"):
            target, reason = min(outcome.retry.items())
            LOG.warning(
                "Drift repair left %s for later: %s", printable(str(target)), printable(reason)
            )
            bugs = tuple(each for each in outcome.notices if each.code is Code.BUG)
            shown = dataclasses.replace(shown, notices=bugs)
        _DriftLog(self._keyspace).outcome(shown)
        if others := {each.key for each in repaired} - fought_over:
            LOG.warning("Calico driver repaired drift in %s", name_keys(sample_of(others)))
        if fought_over and self._reminders.is_due("fight"):
            LOG.error(
                "Calico driver is in %s. To end it, %s", *describe_fight(sample_of(fought_over))
            )
