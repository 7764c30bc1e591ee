"""One resync from start to end: find the work, ask the guard, repair a page at a time, report."""

import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from networking_calico import background, mirror
from networking_calico.errors import InputError
from networking_calico.mirror.object_type import Backends
from networking_calico.model import keys
from networking_calico.model.plan import Change, Counts
from networking_calico.model.targets import KEY, Scope, scope_of
from networking_calico.reconciler.change_log import ChangeLog, as_error
from networking_calico.reconciler.outcome import Outcome
from networking_calico.reconciler.reconciler import Reconciliation, preview
from networking_calico.reconciler.scope import estimate_sizes, types_in
from networking_calico.reconciler.stopwatch import Stopwatch
from networking_calico.resync import audit, guard
from networking_calico.resync.locator import Locator
from networking_calico.resync.pages import Work
from networking_calico.resync.report import Report, Request
from networking_calico.resync.scan import Progress, Scanner
from networking_calico.resync.tally import Tally

# A dry run checks each difference again after these pauses, so that a hook's write in flight is not
# reported as drift.
_PAUSES_BEFORE_LOOKING_AGAIN = (0.5, 1.5)
# One page is translated while another waits for the servers.
_PAGES_UNDER_WAY = 2
_SETTINGS = scope_of(KEY, keys.SETTINGS)


class Resync:
    """``stop`` ends the work between two requests. ``Scanner`` explains the later arguments."""

    def __init__(
        self,
        backends: Backends,
        request: Request,
        stop: threading.Event,
        why_keep_leftovers: Callable[[], str],
        progress: Progress = lambda *_: None,
        *,
        may_fork: bool = False,
    ) -> None:
        self._backends = backends
        self._request = request
        self._stop = stop
        self._progress = progress
        self._timed = Stopwatch()
        self._scanner = Scanner(
            backends, self._timed, stop, progress, why_keep_leftovers, may_fork=may_fork
        )
        self._log = ChangeLog(backends.keyspace)
        self._tally = Tally(request.lists_changes)
        self._targets_done = self._targets_in_all = 0

    def run(self) -> Report:
        """Raises only for a name that is unknown or ambiguous. Other faults are in the report."""
        try:
            pages = self._scan() if self._request.selection.everything else self._locate()
            if self._request.dry_run:
                self._preview(pages)
            else:
                self._repair(pages)
        except InputError:
            raise
        except (Exception, KeyboardInterrupt) as fault:  # noqa: BLE001 - the report must be made
            self._tally.abort(as_error(fault, self._log.actor))
        report = self._tally.report(self._request, self._timed)
        self._log.summary(report.warnings, report.phases, dry_run=self._request.dry_run)
        return report

    def _scan(self) -> Iterator[Scope]:
        drift = self._scanner.scan()
        pages = itertools.chain(self._pages(drift.work), [_SETTINGS])
        self._targets_in_all += len(_SETTINGS)
        if refusal := guard.refusal(drift.totals, self._backends.settings.max_delete_percent):
            if self._request.lists_changes:
                for page in pages:
                    self._tally.list_changes(preview(self._backends, page).changes)
            raise refusal
        self._log.correct(self._scanner.keys_in_sync(drift))
        self._note(Scope(), drift.in_sync)
        self._note(Scope(), Outcome(notices=audit.warnings(self._backends, None)))
        return pages

    def _locate(self) -> Iterator[Scope]:
        self._progress("Reading", 0, None)
        locator = Locator(self._backends, self._timed)
        selection = locator.with_ids(self._request.selection)
        self._request = dataclasses.replace(self._request, selection=selection)
        work, unknown = locator.locate(selection)
        without_endpoint = audit.ports_without_endpoint(self._backends, set(selection.ports))
        others = audit.warnings(self._backends, work.ids[mirror.PORTS])
        self._note(Scope(), Outcome(notices=(*unknown, *without_endpoint, *others)))
        return self._pages(work)

    def _pages(self, work: Work) -> Iterator[Scope]:
        self._targets_in_all = len(work)
        sizes = estimate_sizes(self._backends, work.of_unbounded_size())
        return work.pages(self._backends.keyspace, sizes)

    def _repair(self, pages: Iterator[Scope]) -> None:
        """After an error no further page is begun, so the cluster settings are not written."""
        failed = threading.Event()

        def reconcile(page: Scope) -> Outcome:
            if failed.is_set():
                return Outcome()
            outcome = Reconciliation(self._backends, page, self._timed).finish()
            if outcome.error:
                failed.set()
            return outcome

        keyspace = self._backends.keyspace
        for types, alike in itertools.groupby(pages, lambda page: types_in(page, keyspace)):
            # Only pages of nothing but ports may overlap: none of them depends on another.
            width = _PAGES_UNDER_WAY if types == {mirror.PORTS} else 1
            for page, future in background.overlap(reconcile, alike, width):
                outcome = future.result()
                if not outcome.counts:
                    self._tally.leave_unfinished(types)
                self._note(page, outcome)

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


def _key_and_revision(change: Change) -> tuple[str, int]:
    return change.etcd_key.key, change.old.revision if change.old else 0


def _without_changes_in_flight(outcome: Outcome, seen: set[tuple[str, int]]) -> Outcome:
    counts, drift = dict(outcome.counts), []
    for change in outcome.changes:
        if _key_and_revision(change) in seen:
            drift.append(change)
        elif change.new is not None:
            object_type = mirror.TYPE_OF_KIND[change.etcd_key.kind]
            counts[object_type] = counts[object_type].plus(Counts(correct=1))
    return dataclasses.replace(outcome, counts=counts, changes=tuple(drift))
