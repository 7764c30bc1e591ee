"""One resync from start to end: find the work, ask the guard, and take it a page at a time."""

import dataclasses
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from concurrent.futures import Future

from networking_calico import background
from networking_calico.errors import Error, InputError
from networking_calico.etcd.errors import DeniedError
from networking_calico.model import keys
from networking_calico.resync.change_log import ChangeLog
from networking_calico.resync.etcd_side import Reading
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.locator import Locator
from networking_calico.resync.outcome import Outcome
from networking_calico.resync.pages import Work
from networking_calico.resync.plan import Change, Counts
from networking_calico.resync.reconciler import Reconciler
from networking_calico.resync.report import Report, Request
from networking_calico.resync.scan import Progress, Scanner
from networking_calico.resync.scope import (
    PHASE_OF,
    Phase,
    Scope,
    TargetKind,
    phases_in,
    scope_of,
)
from networking_calico.sources.database import Database

# Together about as long as a hook may take to write a change that Neutron has committed.
_PAUSES_BEFORE_LOOKING_AGAIN = (0.5, 1.5)
# One page is translated while another waits for the servers.
_PAGES_UNDER_WAY = 2
_SETTINGS = scope_of(TargetKind.KEY, keys.SETTINGS)

Seen = set[tuple[str, int]]  # keys that needed a change, each with its revision


class Resync:
    """``stop`` ends the work between two requests. ``pause`` is how a preview waits."""

    def __init__(
        self,
        reconciler: Reconciler,
        database: Database,
        max_delete_percent: int,
        stop: threading.Event,
        progress: Progress = lambda *_: None,
        pause: Callable[[float], object] | None = None,
    ) -> None:
        self._reconciler = reconciler
        self._keyspace, self._store = reconciler.keyspace, reconciler.store
        self._locator = Locator(database, self._store, reconciler.reader, self._keyspace)
        self._scanner = Scanner(
            self._keyspace, database, self._store, reconciler.translation, stop, progress
        )
        self._max_delete_percent = max_delete_percent
        self._progress = progress
        self._pause = pause or stop.wait
        self._log = ChangeLog(self._keyspace)

    def run(self, request: Request, begun: Future[Reading] | None = None) -> Report:
        """Only a name that stands for no one object is raised. Other faults are in the report.

        ``begun`` is etcd's side of a full resync's scan, if the caller has started to read it.
        """
        outcomes: Iterator[Outcome]
        if request.selection.everything:
            outcomes = self._everything(request, begun)
        else:
            try:
                selection = self._locator.with_ids(request.selection)
            except InputError:
                raise
            except (Exception, KeyboardInterrupt) as fault:  # noqa: BLE001 - as below
                outcomes = iter([_nothing_done(self._log.as_error(fault))])
            else:
                request = dataclasses.replace(request, selection=selection)
                outcomes = self._selected(request)
        report = Report.of(request, self._ending_in_any_fault(outcomes))
        self._log.summary(report)
        return report

    def _ending_in_any_fault(self, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        try:
            yield from outcomes
        except (Exception, KeyboardInterrupt) as fault:  # noqa: BLE001 - the report must be made
            yield _nothing_done(self._log.as_error(fault))

    def _selected(self, request: Request) -> Iterator[Outcome]:
        work, located = self._locator.locate(request.selection)
        audit = self._reconciler.audit
        warnings = (
            *audit.ports_without_endpoint(set(request.selection.ports)),
            *audit.warnings(work.ids[Phase.ENDPOINTS]),
        )
        for outcome in (located, Outcome(warnings=warnings)):
            self._log.outcome(outcome)
            yield outcome
        yield from self._take(self._pages(work), request, len(work))

    def _everything(self, request: Request, begun: Future[Reading] | None) -> Iterator[Outcome]:
        drift = self._scanner.scan(begun.result() if begun else None)
        # The settings let a waiting Felix start, so they come last, and never after an error.
        pages = itertools.chain(self._pages(drift.work), [_SETTINGS])
        try:
            drift.totals.raise_if_unsafe(
                self._max_delete_percent,
                self._policies_in_other_regions,
                lambda: self._scanner.count_keys_of_ports() if drift.has_unread_ports else 0,
            )
        except RefusedError:
            for page in pages if request.lists_changes else ():
                yield Outcome(changes=self._reconciler.preview(page).changes)
            raise
        self._log.correct(self._scanner.keys_in_sync(drift))
        for outcome in (
            drift.in_sync,
            Outcome(warnings=tuple(self._reconciler.audit.warnings(None))),
        ):
            self._log.outcome(outcome)
            yield outcome
        yield from self._take(pages, request, len(drift.work) + len(_SETTINGS), drift.keyless)

    def _pages(self, work: Work) -> Iterator[Scope]:
        sizes = self._reconciler.reader.policy_sizes(
            {*work.ids[Phase.POLICY], *work.ids[Phase.NETWORK_SETS]}
        )
        return work.pages(self._keyspace, {group: size.bytes for group, size in sizes.items()})

    def _take(
        self, pages: Iterator[Scope], request: Request, total: int, keyless: Container[str] = ()
    ) -> Iterator[Outcome]:
        activity = "Comparing" if request.dry_run else "Writing to etcd"
        done = 0
        taken = self._preview(pages) if request.dry_run else self._repair(pages, keyless)
        for page, outcome in taken:
            self._log.outcome(outcome, dry_run=request.dry_run)
            self._progress(activity, done := done + len(page), total)
            yield outcome
            # Under eventlet this lets the process's other threads run, the leader's among them.
            time.sleep(0)

    def _repair(
        self, pages: Iterator[Scope], keyless: Container[str]
    ) -> Iterator[tuple[Scope, Outcome]]:
        """After an error no page is begun, but those under way are still accounted for."""
        failed = threading.Event()

        def phases_of(page: Scope) -> frozenset[Phase]:
            return phases_in(page, self._keyspace)

        def reconcile(page: Scope) -> Outcome:
            if failed.is_set():
                return Outcome(unfinished=phases_of(page))
            outcome = self._reconciler.reconcile(page, keyless=keyless)
            if outcome.error:
                failed.set()
            return outcome

        for phases, alike in itertools.groupby(pages, phases_of):
            # Only pages of nothing but ports may overlap: none of them depends on another.
            width = _PAGES_UNDER_WAY if phases == {Phase.ENDPOINTS} else 1
            for page, outcome in background.overlap(reconcile, alike, width):
                yield page, outcome.result()

    def _preview(self, pages: Iterable[Scope]) -> Iterator[tuple[Scope, Outcome]]:
        """Report a change only if it is still needed later, and nobody has written its key."""
        looks: Iterable[tuple[Scope, Seen | None]] = ((page, None) for page in pages)
        for pause in (*_PAUSES_BEFORE_LOOKING_AGAIN, None):
            doubtful: list[tuple[Scope, Seen | None]] = []
            for page, seen in looks:
                outcome = self._reconciler.preview(page)
                if seen is not None:
                    outcome = _without_changes_in_flight(outcome, seen)
                if outcome.error:
                    yield page, dataclasses.replace(outcome, unfinished=frozenset(Phase))
                    return
                if outcome.changes and pause:
                    doubtful.append((page, set(map(_key_and_revision, outcome.changes))))
                    yield Scope(), Outcome(spans=outcome.spans)
                else:
                    yield page, outcome
            if not (doubtful and pause):
                return
            self._pause(pause)
            looks = doubtful

    def _policies_in_other_regions(self, group_ids: Collection[str]) -> Counter[str]:
        """For how many of these groups each other region has a policy, if etcd lets us look."""
        listed = self._store.list_keys(keys.POLICIES_OF_ALL_REGIONS)
        others = (key for key in listed if not key.startswith(self._keyspace.policies.prefix))
        found = map(keys.parse_regional_policy, others)
        try:
            return Counter(region for region, group_id in found if group_id in group_ids)
        except DeniedError:
            return Counter()


def _nothing_done(error: Error) -> Outcome:
    return Outcome(error=error, unfinished=frozenset(Phase))


def _key_and_revision(change: Change) -> tuple[str, int]:
    return change.etcd_key.key, change.old.revision if change.old else 0


def _without_changes_in_flight(outcome: Outcome, seen: Seen) -> Outcome:
    counts, drift = dict(outcome.counts), []
    for change in outcome.changes:
        if _key_and_revision(change) in seen:
            drift.append(change)
        elif change.new is not None:
            phase = PHASE_OF[change.etcd_key.kind]
            counts[phase] = counts[phase].plus(Counts(correct=1))
    return dataclasses.replace(outcome, counts=counts, changes=tuple(drift))
