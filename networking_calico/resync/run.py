"""One resync from start to end: find the work, ask the guard, repair a page at a time, report."""

import dataclasses
import functools
import itertools
import threading
import time
from collections.abc import Container, Iterable

from networking_calico import mirror
from networking_calico.mirror.object_type import Backends
from networking_calico.model import keys
from networking_calico.model.plan import KEY, Change, Code, Counts, Outcome, Scope, Target, scope_of
from networking_calico.pairing.marker import Marker
from networking_calico.pairing.state import DatabaseState, Side
from networking_calico.pending.revocations import UNLIMITED, RevocationsFirst
from networking_calico.reconciler.outcome import ChangeLog, Stopwatch, as_error
from networking_calico.reconciler.reconciler import (
    Reconciliation,
    hold_everything,
    preview,
)
from networking_calico.reconciler.scope import PAGE_SIZE, Work, types_in
from networking_calico.resync import guard
from networking_calico.resync.locator import Locator
from networking_calico.resync.report import Report, Request, Tally
from networking_calico.resync.scan import EtcdReader, Progress, Scanner, read_in_process
from networking_calico.resync.warnings import find_warnings, ports_without_endpoint
from networking_calico.util import threads
from networking_calico.util.errors import InputError

# A dry run checks each difference again after these pauses, so that a hook's write in flight is not
# reported as drift.
_PAUSES_BEFORE_LOOKING_AGAIN = (0.5, 1.5)
# One page is translated while another waits for the servers, and a third is logged.
_PAGES_UNDER_WAY = 3
_SETTINGS = scope_of(KEY, keys.SETTINGS)


class Resync:
    """One run. Setting ``stop`` ends it between two requests to etcd."""

    def __init__(
        self,
        backends: Backends,
        marker: Marker,
        request: Request,
        stop: threading.Event,
        progress: Progress = lambda *_: None,
        reader: EtcdReader = read_in_process,
    ) -> None:
        self._marker = marker
        self._revocations = RevocationsFirst(backends, UNLIMITED)
        self._failed = threading.Event()
        self._backends = backends
        self._request = request
        self._stop = stop
        self._progress = progress
        self._timed = Stopwatch()
        self._scanner = Scanner(backends, self._timed, stop, progress, reader)
        self._log = ChangeLog(backends.keyspace)
        self._tally = Tally(request.lists_changes)
        self._targets_done = self._targets_in_all = 0

    def run(self) -> Report:
        """Raises only for a name that is unknown or ambiguous. Other faults are in the report."""
        try:
            work = self._scan() if self._request.selection.everything else self._locate()
            self._targets_in_all = len(work) + sum(map(len, self._last_pages()))
            if self._request.dry_run:
                self._preview(self._all_pages(work))
            else:
                self._repair(work)
        except InputError:
            raise
        except (Exception, KeyboardInterrupt) as fault:  # noqa: BLE001 - the report must be made
            self._tally.abort(as_error(fault, self._log.actor))
        report = self._tally.report(self._request, self._timed)
        self._log.summary(report.warnings, report.phases, dry_run=self._request.dry_run)
        return report

    def _scan(self) -> Work:
        drift = self._scanner.scan(with_leftovers=True)
        if refusal := guard.refusal(drift.totals, self._backends.settings.max_delete_percent):
            if self._request.lists_changes:
                for page in self._all_pages(drift.work):
                    self._tally.list_changes(preview(self._backends, page).changes)
            raise refusal
        self._log.correct(self._scanner.keys_in_sync(drift))
        self._note(Scope(), drift.in_sync)
        self._note(Scope(), Outcome(notices=find_warnings(self._backends, None)))
        return drift.work

    def _locate(self) -> Work:
        self._progress("Reading", 0, None)
        locator = Locator(self._backends, self._timed)
        selection = locator.with_ids(self._request.selection)
        self._request = dataclasses.replace(self._request, selection=selection)
        # Meanwhile, because the locator spends its time waiting for etcd.
        without_endpoint = threads.start(ports_without_endpoint, self._backends, {*selection.ports})
        work, unknown = locator.locate(selection)
        others = find_warnings(self._backends, work.ids[mirror.PORTS])
        self._note(Scope(), Outcome(notices=(*unknown, *without_endpoint.result(), *others)))
        return work

    def _all_pages(self, work: Work) -> Iterable[Scope]:
        return itertools.chain(work.sized_pages(self._backends), self._last_pages())

    def _last_pages(self) -> list[Scope]:
        return [_SETTINGS] if self._request.selection.everything else []

    def _repair(self, work: Work) -> None:
        """Write the work. If it takes several pages, all removals still precede all additions."""
        backends = self._backends
        if len(work) <= PAGE_SIZE and len(pages := list(work.sized_pages(backends))) == 1:
            self._reconcile(pages)
        else:
            losers, policies, rest = work.in_passes(backends.keyspace)
            held = self._reconcile(losers.sized_pages(backends), only_closes=True)
            self._reconcile(policies.sized_pages(backends))
            self._reconcile(Work.of(held, backends.keyspace).sized_pages(backends), is_repeat=True)
            self._reconcile(rest.sized_pages(backends), keyless=work.keyless)
        self._reconcile(self._last_pages())

    def _before_opening(self, gaining: Scope, in_hand: Scope) -> Outcome:
        return self._revocations(gaining, in_hand) if self._may_use_pending_rows else Outcome()

    @functools.cached_property
    def _may_use_pending_rows(self) -> bool:
        """Not if the table is too old to mark revocations, or if it came back with a backup."""
        state = (
            self._marker.compare().expected_state
            if self._backends.database.installed.is_current
            else DatabaseState()
        )
        return bool(state.now) and state.unrepaired is not Side.DATABASE

    def _reconcile(
        self,
        pages: Iterable[Scope],
        *,
        only_closes: bool = False,
        is_repeat: bool = False,
        keyless: Container[str] = (),
    ) -> set[Target]:
        """Reconcile pages, and begin none after an error.

        With ``only_closes``, additions are held back, and their targets are returned. ``is_repeat``
        means that an earlier pass has counted these objects. ``keyless`` is as in ``Work``.
        """

        def reconcile(page: Scope) -> Outcome:
            if self._failed.is_set():
                return Outcome()
            work = Reconciliation(
                self._backends,
                page,
                hold_everything if only_closes else self._before_opening,
                timed=self._timed,
                keyless=keyless,
            )
            if (outcome := work.finish()).error:
                self._failed.set()
            return outcome

        keyspace, held = self._backends.keyspace, set[Target]()
        for types, alike in itertools.groupby(pages, lambda page: types_in(page, keyspace)):
            # Only pages of nothing but ports may overlap: none of them depends on another.
            width = _PAGES_UNDER_WAY if types == {mirror.PORTS} else 1
            for page, future in threads.overlap(reconcile, alike, width):
                outcome = future.result()
                if len(outcome.missed) > len(outcome.changes):
                    keyless = ()  # Another resync is ahead of this one, so most keys exist by now.
                if not outcome.counts:
                    self._tally.leave_unfinished(types)
                if only_closes:
                    held |= outcome.held
                    # The reconciler may have added dependencies. Their own page counts them.
                    names = {each.name for each in types}.intersection(outcome.counts)
                    counts = {name: outcome.counts[name] for name in names}
                    outcome = dataclasses.replace(outcome, counts=counts, held=Scope())
                if is_repeat:
                    self._note(Scope(), _without_findings(outcome))
                else:
                    self._note(page, outcome)
        return held

    def _preview(self, pages: Iterable[Scope]) -> None:
        """Report a change only if it is still needed later, and nobody has written its key."""
        seen_by_page: dict[Scope, set[tuple[str, int]]] = {}
        for pause in (*_PAUSES_BEFORE_LOOKING_AGAIN, None):
            seen_before, seen_by_page = seen_by_page, {}
            for page in seen_before or pages:
                outcome = preview(self._backends, page, self._timed)
                if outcome.error:
                    raise outcome.error
                if page in seen_before:
                    outcome = _without_changes_in_flight(outcome, seen_before[page])
                if outcome.changes and pause:
                    seen_by_page[page] = set(map(_key_and_revision, outcome.changes))
                else:
                    self._note(page, outcome)
            if not seen_by_page:
                return
            self._stop.wait(pause)

    def _note(self, page: Scope, outcome: Outcome) -> None:
        self._log.outcome(outcome, dry_run=self._request.dry_run)
        self._tally.add(outcome)
        if page:
            self._targets_done += len(page)
            activity = "Comparing" if self._request.dry_run else "Writing to etcd"
            self._progress(activity, self._targets_done, self._targets_in_all)
        # Under eventlet this lets the process's other threads run, the leader's among them.
        time.sleep(0)


def _without_findings(outcome: Outcome) -> Outcome:
    """Drop the counts and warnings, which an earlier pass over the same objects has given."""
    faults = tuple(each for each in outcome.notices if each.code in (Code.BUG, Code.UNSETTLED))
    return dataclasses.replace(outcome, counts={}, correct=(), notices=faults)


def _key_and_revision(change: Change) -> tuple[str, int]:
    return change.etcd_key.key, change.old.revision if change.old else 0


def _without_changes_in_flight(outcome: Outcome, seen: set[tuple[str, int]]) -> Outcome:
    counts, drift = dict(outcome.counts), []
    for change in outcome.changes:
        if _key_and_revision(change) in seen:
            drift.append(change)
        elif change.new is not None:
            name = mirror.TYPE_OF_KIND[change.etcd_key.kind].name
            counts[name] = counts[name].plus(Counts(correct=1))
    return dataclasses.replace(outcome, counts=counts, changes=tuple(drift))
