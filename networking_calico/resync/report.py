"""A resync's outcomes, folded into totals: the ResyncResult."""

import dataclasses
import datetime
import itertools
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from networking_calico.errors import Error
from networking_calico.model.resources import Json
from networking_calico.resync import timing
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.outcome import Outcome
from networking_calico.resync.plan import Action, Change, Counts, Notice, SharedWarning
from networking_calico.resync.reconciler import MAX_ROUNDS
from networking_calico.resync.scope import OBJECT_TYPE_OF, PHASE_OF, Phase, Selection, Target

UNKNOWN = "neither Neutron nor etcd knows"


class UnsettledError(Error):
    """Some objects are not right yet. All the others are."""


@dataclasses.dataclass(frozen=True)
class Request:
    """What a resync is asked to do."""

    selection: Selection = dataclasses.field(default_factory=Selection)
    dry_run: bool = False
    # A list of changes grows with the cloud, so it is kept only for a report that shows it.
    keeps_changes: bool = False
    started: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def lists_changes(self) -> bool:
        return self.dry_run or self.keeps_changes


@dataclasses.dataclass(frozen=True)
class Report:
    """True at whatever point the resync ended."""

    request: Request
    phases: Mapping[Phase, Mapping[str, int]]  # those that finished, with their JSON fields
    changes: tuple[Change, ...]  # without their values, and only if the request lists them
    warnings: tuple[Notice, ...]
    shared_warnings: tuple[Notice, ...]  # those among the warnings that span pages
    writes: int  # how many changes were made; in a dry run, would be
    retry: Mapping[Target, str]  # what is left, if the resync ran to its end
    error: Error | None
    finished_at: datetime.datetime
    total_ms: int

    @classmethod
    def of(cls, request: Request, outcomes: Iterable[Outcome]) -> "Report":
        totals = _Totals(request)
        for outcome in outcomes:
            totals.add(outcome)
        return totals.report()

    @property
    def refused(self) -> bool:
        """If so, the changes are those that the delete guard stopped."""
        return isinstance(self.error, RefusedError)

    @property
    def found_nothing(self) -> bool:
        """Whether neither side knows any of the objects that were asked for."""
        unknown = {
            (each.object_type, each.id) for each in self.warnings if each.reason.startswith(UNKNOWN)
        }
        return bool(unknown) and unknown.issuperset(self.request.selection.named)

    def as_json(self) -> Json:
        """Tools parse this: keep the order, and add fields only at the end."""
        started_at = self.finished_at - datetime.timedelta(milliseconds=self.total_ms)
        document = {
            "scope": self.request.selection.as_json(),
            "phases": {phase.value: fields for phase, fields in self.phases.items()},
            "started_at": started_at.isoformat(timespec="microseconds"),
            "finished_at": self.finished_at.isoformat(timespec="microseconds"),
            "total_ms": self.total_ms,
            "ok": self.error is None,
            "error": self.error and str(self.error),
            "warnings": [warning._asdict() for warning in self.warnings],
            "dry_run": self.request.dry_run,
        }
        if self.request.dry_run:
            document["changes"] = [_change_as_json(change) for change in self.changes]
        return document


class _Totals:
    """Keeps what a report needs of each outcome, so that the outcome's values can be freed."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._counts = dict.fromkeys(Phase, Counts())
        self._actions: Counter[tuple[Phase, Action]] = Counter()
        self._changes: list[Change] = []
        self._warnings: dict[Notice, None] = {}  # an ordered set
        self._shared: dict[str, SharedWarning] = {}
        self._buggy: set[str] = set()
        self._unsettled: list[str] = []
        self._retry: dict[Target, str] = {}
        self._spans: list[timing.Span] = []
        self._error: Error | None = None
        self._unfinished: set[Phase] = set()
        self._has_sent_writes = False

    def add(self, outcome: Outcome) -> None:
        for phase, counts in outcome.counts.items():
            self._counts[phase] = self._counts[phase].plus(counts)
        self._actions.update(
            (PHASE_OF[each.etcd_key.kind], each.action) for each in outcome.changes
        )
        if self._request.lists_changes:
            self._changes += (change._replace(old=None, new=None) for change in outcome.changes)
        self._warnings |= dict.fromkeys(outcome.warnings)
        for reason, first_port, ports in outcome.shared_warnings:
            known = self._shared.get(reason, SharedWarning(reason, first_port, 0))
            first_of_both = min(first_port, known.first_port)
            self._shared[reason] = SharedWarning(reason, first_of_both, known.ports + ports)
        self._buggy.update(bug.id for bug in outcome.bugs)
        self._unsettled += outcome.unsettled
        self._retry |= outcome.retry
        self._spans += outcome.spans
        self._error = self._error or outcome.error
        self._unfinished |= outcome.unfinished
        self._has_sent_writes |= bool(outcome.changes or outcome.failed)

    def report(self) -> Report:
        shared = tuple(warning.as_notice() for warning in self._shared.values())
        changes = sorted(
            self._changes, key=lambda change: (change.etcd_key.kind.rank, change.etcd_key.key)
        )
        return Report(
            request=self._request,
            phases={phase: self._fields(phase) for phase in self._finished_phases()},
            changes=tuple(changes),
            warnings=(*self._warnings, *shared),
            shared_warnings=shared,
            writes=0 if isinstance(self._error, RefusedError) else self._actions.total(),
            retry=self._retry,
            error=self._error or _unsettled_error(self._buggy, self._unsettled),
            finished_at=datetime.datetime.now(datetime.timezone.utc),
            total_ms=round((time.monotonic() - self._request.started) * 1000),
        )

    def _finished_phases(self) -> Iterable[Phase]:
        if self._error and not self._has_sent_writes:
            return ()
        finished = list(
            itertools.takewhile(lambda each: each not in self._unfinished, OBJECT_TYPE_OF)
        )
        # A cloud with no sets has the three phases that tools know, and any other gets one more.
        sets = Phase.NETWORK_SETS
        has_sets = sets in finished and self._counts[sets] != Counts()
        return [phase for phase in finished if phase is not sets] + [sets] * has_sets

    def _fields(self, phase: Phase) -> dict[str, int]:
        spans = [span for span in self._spans if span.phase is phase]
        return {
            "total_ms": timing.milliseconds(spans),
            **{
                timer: timing.milliseconds(span for span in spans if span.timer == timer)
                for timer in timing.TIMERS
            },
            **self._counts[phase]._asdict(),
            "updated": self._actions[phase, Action.UPDATE],
            "deleted": self._actions[phase, Action.DELETE],
            "created": self._actions[phase, Action.CREATE],
        }


def _unsettled_error(buggy: Collection[str], keys: Collection[str]) -> UnsettledError | None:
    if buggy:
        return UnsettledError(
            f"a bug in networking-calico left {len(buggy)} Neutron objects as they were in etcd, "
            f"among them {min(buggy)}; the log has the details"
        )
    if keys:
        return UnsettledError(
            f"{len(keys)} keys were still changing after {MAX_ROUNDS} rounds, among them "
            f"{min(keys)!r}; run it again"
        )
    return None


def _change_as_json(change: Change) -> Json:
    return {
        "action": change.action.value,
        "kind": change.etcd_key.kind.value,
        "name": change.etcd_key.name,
        "neutron_id": change.etcd_key.owner or None,
        "fields": [difference._asdict() for difference in change.differences],
    }
