"""A resync's request and its result: how that is added up, and its JSON and text."""

import dataclasses
import datetime
import itertools
import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from networking_calico import mirror
from networking_calico.mirror.object_type import ObjectType
from networking_calico.model.compare import Difference
from networking_calico.model.plan import Action, Change, Code, Counts, Miss, Notice, Outcome, Target
from networking_calico.model.resources import Json
from networking_calico.reconciler.outcome import HELD, TIMERS, Stopwatch
from networking_calico.reconciler.reconciler import MAX_ROUNDS
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.selection import Selection
from networking_calico.util.errors import Error
from networking_calico.util.text import printable

# Tools expect exactly these phases. Any other follows them, and only if it has objects.
_USUAL_TYPES = (mirror.SUBNETS, mirror.SECURITY_GROUPS, mirror.PORTS)


_RED, _GREEN, _YELLOW = 31, 32, 33
_COLOURS = {Action.CREATE: _GREEN, Action.UPDATE: _YELLOW, Action.DELETE: _RED}
_DONE = {Action.CREATE: "created", Action.UPDATE: "updated", Action.DELETE: "deleted"}
_COLUMNS = {
    "neutron_items": "Neutron",
    "etcd_items": "etcd",
    "correct": "correct",
    "created": "create",
    "updated": "update",
    "deleted": "delete",
    "total_ms": "ms",
}
_LONGEST_VALUE = 300


class UnsettledError(Error):
    """Some objects are not right yet. All the others are."""


@dataclasses.dataclass(frozen=True)
class Request:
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
    """The result of a resync. It is accurate even if the resync failed or was interrupted."""

    request: Request
    phases: Mapping[str, Mapping[str, int]]  # those that finished, with their JSON fields
    changes: tuple[Change, ...]  # without their values, and only if the request lists them
    warnings: tuple[Notice, ...]
    writes: int  # how many changes were made; in a dry run, would be
    retry: Mapping[Target, str]  # what is left, if the resync ran to its end
    error: Error | None
    finished_at: datetime.datetime
    total_ms: int

    @property
    def ran_to_its_end(self) -> bool:
        """Whether every object was tried. If so, etcd is right except for what is in ``retry``."""
        return self.error is None or isinstance(self.error, UnsettledError)

    @property
    def refused(self) -> bool:
        """Whether the delete guard refused. If so, ``changes`` are the writes that it stopped."""
        return isinstance(self.error, RefusedError)

    @property
    def found_nothing(self) -> bool:
        """Whether neither side knows any of the objects that were asked for."""
        unknown = {
            (each.object_type, each.id)
            for each in self.warnings
            if each.code is Code.UNKNOWN_OBJECT
        }
        return bool(unknown) and unknown.issuperset(self.request.selection.named)

    def as_json(self) -> Json:
        """Tools parse this: keep the order, and add fields only at the end."""
        started_at = self.finished_at - datetime.timedelta(milliseconds=self.total_ms)
        document = {
            "scope": self.request.selection.as_json(),
            "phases": self.phases,
            "started_at": started_at.isoformat(timespec="microseconds"),
            "finished_at": self.finished_at.isoformat(timespec="microseconds"),
            "total_ms": self.total_ms,
            "ok": self.error is None,
            "error": self.error and str(self.error),
            "warnings": [
                {"object_type": each.object_type, "id": each.id, "reason": each.full_reason}
                for each in self.warnings
            ],
            "dry_run": self.request.dry_run,
        }
        if self.request.dry_run:
            document["changes"] = [_change_as_json(change) for change in self.changes]
        return document


def _change_as_json(change: Change) -> Json:
    return {
        "action": change.action.value,
        "kind": change.etcd_key.kind.value,
        "name": change.etcd_key.name,
        "neutron_id": change.etcd_key.owner or None,
        "fields": [difference._asdict() for difference in change.differences],
    }


class Tally:
    """Adds up the outcomes of a resync's pages into its report."""

    def __init__(self, lists_changes: bool) -> None:
        self._lists_changes = lists_changes
        self._counts = {each.name: Counts() for each in mirror.TYPES_AND_SETTINGS}
        self._actions: Counter[tuple[ObjectType, Action]] = Counter()
        self._changes: list[Change] = []
        self._notices: dict[Notice, None] = {}  # an ordered set
        self._retry: dict[Target, str] = {}
        self._held: set[Target] = set()
        self._error: Error | None = None
        self._unfinished: set[ObjectType] = set()
        self._has_sent_writes = False

    def add(self, outcome: Outcome) -> None:
        for name, counts in outcome.counts.items():
            self._counts[name] = self._counts[name].plus(counts)
        whole = [change for change in outcome.changes if not change.is_partial]
        self._actions.update((_type_of(change), change.action) for change in whole)
        self.list_changes(whole)
        self._held |= outcome.held
        self._notices |= dict.fromkeys(outcome.notices)
        self._retry |= outcome.retry
        misses = {miss for _, miss in outcome.missed}
        self._has_sent_writes |= bool(outcome.changes) or Miss.FAILED in misses
        if outcome.error:
            self._error = self._error or outcome.error
            self.leave_unfinished(_type_of(change) for change, _ in outcome.missed)

    def list_changes(self, changes: Iterable[Change]) -> None:
        if self._lists_changes:
            self._changes += (change._replace(old=None, new=None) for change in changes)

    def leave_unfinished(self, types: Iterable[ObjectType]) -> None:
        self._unfinished.update(types)

    def abort(self, error: Error) -> None:
        self._error = self._error or error
        self.leave_unfinished(mirror.TYPES)

    def report(self, request: Request, timed: Stopwatch) -> Report:
        changes = sorted(
            self._changes,
            key=lambda change: (mirror.KINDS.index(change.etcd_key.kind), change.etcd_key.key),
        )
        return Report(
            request=request,
            phases={each.phase: self._fields(each, timed) for each in self._finished_types()},
            changes=tuple(changes),
            warnings=(*self._having(Code.WARNING, Code.UNKNOWN_OBJECT), *self._shared_causes()),
            writes=self._actions.total(),
            retry=self._retry | dict.fromkeys(self._held, HELD),
            error=self._error or self._unsettled_error(),
            finished_at=datetime.datetime.now(datetime.timezone.utc),
            total_ms=round((time.monotonic() - request.started) * 1000),
        )

    def _having(self, *codes: Code) -> list[Notice]:
        return [notice for notice in self._notices if notice.code in codes]

    def _shared_causes(self) -> Iterable[Notice]:
        """Merge the pages' warnings about one cause into a single warning."""
        by_reason: dict[str, Notice] = {}
        for notice in self._having(Code.SHARED_CAUSE):
            if known := by_reason.get(notice.reason):
                first = min(known, notice, key=lambda each: each.id)
                by_reason[notice.reason] = first._replace(others=known.others + notice.others + 1)
            else:
                by_reason[notice.reason] = notice
        return by_reason.values()

    def _unsettled_error(self) -> UnsettledError | None:
        if buggy := {notice.id for notice in self._having(Code.BUG)}:
            return UnsettledError(
                f"a bug in networking-calico left {len(buggy)} Neutron objects as they were in "
                f"etcd, among them {min(buggy)}; the log has the details"
            )
        if keys := {notice.id for notice in self._having(Code.UNSETTLED)}:
            return UnsettledError(
                f"{len(keys)} keys were still changing after {MAX_ROUNDS} rounds, among them "
                f"{min(keys)!r}; run it again"
            )
        if self._held:
            return UnsettledError(
                f"{len(self._held)} objects are not fully written, among them {min(self._held)}: "
                f"{HELD}; 'calico-neutron status' says why that fails"
            )
        return None

    def _finished_types(self) -> list[ObjectType]:
        if self._error and not self._has_sent_writes:
            return []
        finished = list(itertools.takewhile(lambda t: t not in self._unfinished, mirror.TYPES))
        usual = [each for each in finished if each in _USUAL_TYPES]
        return usual + [
            each for each in finished if each not in usual and any(self._counts[each.name])
        ]

    def _fields(self, object_type: ObjectType, timed: Stopwatch) -> dict[str, int]:
        return {
            "total_ms": timed.milliseconds(object_type, TIMERS),
            **{timer: timed.milliseconds(object_type, [timer]) for timer in TIMERS},
            **self._counts[object_type.name]._asdict(),
            "updated": self._actions[object_type, Action.UPDATE],
            "deleted": self._actions[object_type, Action.DELETE],
            "created": self._actions[object_type, Action.CREATE],
        }


def _type_of(change: Change) -> ObjectType:
    return mirror.TYPE_OF_KIND[change.etcd_key.kind]


def as_text(report: Report, *, colour: bool) -> str:
    def paint(text: str, code: int) -> str:
        return f"\033[{code}m{text}\033[0m" if colour else text

    is_forecast = report.request.dry_run or report.refused
    changes = []
    for change in report.changes:
        verb = f"would {change.action.value}" if is_forecast else _DONE[change.action]
        changes.append(f"{paint(verb, _COLOURS[change.action])} {_subject(change)}")
        changes += (f"    {line}" for each in change.differences for line in _explained(each))
    warnings = [f"{paint('warning', _YELLOW)}: {printable(str(each))}" for each in report.warnings]
    verdict = paint(
        printable(_verdict(report)), _RED if report.error or report.found_nothing else _GREEN
    )

    paragraphs = filter(None, (changes, warnings, _table(report), [verdict]))
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def _subject(change: Change) -> str:
    fields = ", ".join(difference.field for difference in change.differences)
    subject = f"{change.etcd_key.kind.value} {change.etcd_key.name}"
    return printable(f"{subject}: {fields}" if fields else subject)


def _explained(difference: Difference) -> Iterator[str]:
    for sign, value in (("-", difference.old), ("+", difference.new)):
        for member in value if isinstance(value, list) else [value]:
            if member is not None:
                text = json.dumps(member)
                cut = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
                yield f"{sign} {printable(difference.field)}: {cut}"


def _table(report: Report) -> list[str]:
    rows = [["phase", *_COLUMNS.values()]]
    for phase, counts in report.phases.items():
        rows.append([phase, *(str(counts[column]) for column in _COLUMNS)])
    lines = [
        name + f"{cells[0]:>{18 - len(name)}}" + "".join(f"{cell:>9}" for cell in cells[1:])
        for name, *cells in rows
    ]
    return lines if report.phases else []


def _verdict(report: Report) -> str:
    if report.error:
        return f"Failed: {report.error}"
    if report.found_nothing:
        return "Nothing was checked: neither Neutron nor etcd knows what was asked for."
    count = len(report.changes)
    changes = "1 change" if count == 1 else f"{count} changes"
    if not count:
        return f"In sync: nothing to change ({report.total_ms} ms)."
    if report.request.dry_run:
        return f"Dry run: {changes} to make, and nothing written ({report.total_ms} ms)."
    return f"In sync after {changes} ({report.total_ms} ms)."
