"""What a pass of the reconciler found and did."""

import contextlib
import dataclasses
import datetime
import time
from collections.abc import Iterator

from networking_calico.errors import Error
from networking_calico.model.resources import Json
from networking_calico.resync.plan import Action, Change, Notice
from networking_calico.resync.scope import Phase, Scope
from networking_calico.resync.selection import Selection

TIMERS = ("etcd_read_ms", "neutron_read_ms", "compare_ms", "create_ms")


def utc_now() -> datetime.datetime:
    return datetime.datetime.now(datetime.timezone.utc)


@dataclasses.dataclass
class PhaseResult:
    """The item counts are from the first look; the changes are those of all rounds."""

    etcd_items: int = 0
    neutron_items: int = 0
    correct: int = 0
    changes: list[Change] = dataclasses.field(default_factory=list)
    _spans: list[tuple[float, float, str]] = dataclasses.field(default_factory=list)

    @contextlib.contextmanager
    def timing(self, timer: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._spans.append((start, time.monotonic(), timer))

    def as_json(self) -> dict[str, int]:
        actions = [change.action for change in self.changes]
        return {
            "total_ms": self._milliseconds(*TIMERS),
            **{timer: self._milliseconds(timer) for timer in TIMERS},
            "etcd_items": self.etcd_items,
            "neutron_items": self.neutron_items,
            "correct": self.correct,
            "updated": actions.count(Action.UPDATE),
            "deleted": actions.count(Action.DELETE),
            "created": actions.count(Action.CREATE),
        }

    def _milliseconds(self, *timers: str) -> int:
        """The time during which any of these timers ran. The two reads overlap."""
        total = counted_until = 0.0
        for start, end, timer in sorted(self._spans):
            if timer in timers and end > counted_until:
                total += end - max(start, counted_until)
                counted_until = end
        return round(total * 1000)


class Result:
    """Filled in as the pass goes, so it is true at whatever point the pass ends."""

    def __init__(self, selection: Selection | None = None, *, dry_run: bool = False) -> None:
        self.selection = selection or Selection()
        self.dry_run = dry_run
        self.phases = {phase: PhaseResult() for phase in Phase}
        self.finished_phases: list[Phase] = []
        self.warnings: dict[Notice, None] = {}  # an ordered set
        self.error: Error | None = None
        self.refused = False  # the changes are those that the delete guard stopped
        # What must be looked at again if the pass failed. It has every key that may be written.
        self.outstanding = Scope()
        self.awaiting_keystone: set[str] = set()  # port IDs
        self.started_at = self.finished_at = utc_now()
        self.total_ms = 0
        self._started = time.monotonic()

    def finish(self) -> None:
        self.finished_at = utc_now()
        self.total_ms = round((time.monotonic() - self._started) * 1000)

    @property
    def changes(self) -> list[Change]:
        changes = [change for phase in self.phases.values() for change in phase.changes]
        return sorted(changes, key=lambda change: (change.place.kind.rank, change.place.key))

    def as_json(self) -> Json:
        """The ResyncResult. Tools parse it: keep the order, and add fields only at the end."""
        document = {
            "scope": {"all": self.selection.everything, **dataclasses.asdict(self.selection)},
            "phases": {phase.value: self.phases[phase].as_json() for phase in self.finished_phases},
            "started_at": self.started_at.isoformat(timespec="microseconds"),
            "finished_at": self.finished_at.isoformat(timespec="microseconds"),
            "total_ms": self.total_ms,
            "ok": self.error is None,
            "error": self.error and str(self.error),
            "warnings": [warning._asdict() for warning in self.warnings],
            "dry_run": self.dry_run,
        }
        if self.dry_run:
            document["changes"] = [_change_as_json(change) for change in self.changes]
        return document


def _change_as_json(change: Change) -> Json:
    return {
        "action": change.action.value,
        "kind": change.place.kind.value,
        "name": change.place.name,
        "neutron_id": change.place.owner or None,
        "fields": [difference._asdict() for difference in change.differences],
    }
