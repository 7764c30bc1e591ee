"""Sum a resync's outcomes into its report. No etcd value is kept, so memory stays small."""

import datetime
import itertools
import time
from collections import Counter
from collections.abc import Iterable

from networking_calico import mirror
from networking_calico.errors import Error
from networking_calico.mirror.object_type import ObjectType
from networking_calico.model.notices import Code, Notice
from networking_calico.model.plan import Action, Change, Counts
from networking_calico.model.targets import Target
from networking_calico.reconciler.outcome import HELD, Miss, Outcome
from networking_calico.reconciler.reconciler import MAX_ROUNDS
from networking_calico.reconciler.stopwatch import TIMERS, Stopwatch
from networking_calico.resync.report import Report, Request, UnsettledError

# Tools expect exactly these phases. Any other follows them, and only if it has objects.
_USUAL_TYPES = (mirror.SUBNETS, mirror.SECURITY_GROUPS, mirror.PORTS)


class Tally:
    def __init__(self, lists_changes: bool) -> None:
        self._lists_changes = lists_changes
        self._counts = dict.fromkeys(mirror.TYPES_AND_SETTINGS, Counts())
        self._actions: Counter[tuple[ObjectType, Action]] = Counter()
        self._changes: list[Change] = []
        self._notices: dict[Notice, None] = {}  # an ordered set
        self._retry: dict[Target, str] = {}
        self._held: set[Target] = set()
        self._error: Error | None = None
        self._unfinished: set[ObjectType] = set()
        self._has_sent_writes = False

    def add(self, outcome: Outcome) -> None:
        for object_type, counts in outcome.counts.items():
            self._counts[object_type] = self._counts[object_type].plus(counts)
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
        return usual + [each for each in finished if each not in usual and any(self._counts[each])]

    def _fields(self, object_type: ObjectType, timed: Stopwatch) -> dict[str, int]:
        return {
            "total_ms": timed.milliseconds(object_type, TIMERS),
            **{timer: timed.milliseconds(object_type, [timer]) for timer in TIMERS},
            **self._counts[object_type]._asdict(),
            "updated": self._actions[object_type, Action.UPDATE],
            "deleted": self._actions[object_type, Action.DELETE],
            "created": self._actions[object_type, Action.CREATE],
        }


def _type_of(change: Change) -> ObjectType:
    return mirror.TYPE_OF_KIND[change.etcd_key.kind]
