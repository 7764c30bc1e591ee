"""Time a reconciliation, and log its outcome.

Operators' tools match a resync's log lines, so their forms are fixed.
"""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from oslo_log import log

from networking_calico.mirror.object_type import ObjectType
from networking_calico.model import resources
from networking_calico.model.keys import Keyspace
from networking_calico.model.plan import (
    Action,
    Change,
    Code,
    Miss,
    Notice,
    Outcome,
)
from networking_calico.util.errors import Error, StoppedError
from networking_calico.util.text import printable

HELD = "it opens traffic, so it waits for a pending change that closes some"


# As a resync's result names them.
TIMERS = ETCD_READ, NEUTRON_READ, COMPARE, WRITE = (
    "etcd_read_ms",
    "neutron_read_ms",
    "compare_ms",
    "create_ms",
)


LOG = log.getLogger(__name__)

_DOING = {Action.CREATE: "creating", Action.UPDATE: "updating", Action.DELETE: "deleting"}
# Room for any endpoint, and for a policy of some 40 rules. Of longer values, what differs is shown.
_LONGEST_VALUE = 8000


class Stopwatch:
    """Threads may share one. Time during which several of them ran counts once."""

    def __init__(self) -> None:
        self._spans: dict[tuple[ObjectType, str], list[tuple[float, float]]] = defaultdict(list)

    @contextlib.contextmanager
    def __call__(self, object_type: ObjectType, timer: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.add(object_type, timer, start, time.monotonic())

    def add(self, object_type: ObjectType, timer: str, start: float, end: float) -> None:
        self._spans[object_type, timer].append((start, end))

    def milliseconds(self, object_type: ObjectType, timers: Iterable[str]) -> int:
        """The time during which any of these timers ran."""
        total = counted_until = 0.0
        spans = (span for timer in timers for span in self._spans[object_type, timer])
        for start, end in sorted(spans):
            if end > counted_until:
                total += end - max(start, counted_until)
                counted_until = end
        return round(total * 1000)


class ChangeLog:
    """Logs a resync."""

    actor = "Resync"
    race_level = logging.WARNING  # for a write that fails or loses a race

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace

    def outcome(self, outcome: Outcome, *, dry_run: bool = False) -> None:
        """Warnings with a shared cause are left to the caller, who merges or rate-limits them."""
        self.correct(outcome.correct)
        for notice in outcome.notices:
            if notice.code is Code.BUG:
                self._log(logging.ERROR, notice.id, f"met a bug, and keeps the keys of {notice}")
            elif notice.code in (Code.WARNING, Code.UNKNOWN_OBJECT):
                self.warning(notice)
        if LOG.isEnabledFor(logging.INFO):
            for change in outcome.changes:
                verb = f"would {change.action.value}" if dry_run else _DOING[change.action]
                message = f"{verb} {_subject_and_values(change)}"
                self._log(logging.INFO, change.etcd_key.owner, message)
        for change, miss in outcome.missed:
            if miss is Miss.LOST_RACE:
                self._not_written("lost a race to", change, "it will look again")
            elif miss is Miss.FAILED:
                self._not_written("failed to", change, str(outcome.error))

    def correct(self, keys: Iterable[str]) -> None:
        if LOG.isEnabledFor(logging.DEBUG):
            for each in map(self._keyspace.parse, keys):
                message = f"found {each.kind.value} {printable(each.name)} correct in etcd"
                self._log(logging.DEBUG, each.owner, message)

    def warning(self, notice: Notice) -> None:
        self._log(logging.WARNING, notice.id, f"warning for {printable(str(notice))}")

    def summary(
        self, warnings: Iterable[Notice], phases: Mapping[str, Mapping[str, int]], *, dry_run: bool
    ) -> None:
        for warning in warnings:
            if warning.code is Code.SHARED_CAUSE:
                self.warning(warning)
        for phase, fields in phases.items():
            counts = " ".join(f"{name}={number}" for name, number in fields.items())
            ending = "would end with" if dry_run else "done:"
            LOG.info("%s phase %s %s %s", self.actor, phase, ending, counts)

    def context_of(self, object_id: str) -> dict[str, Any]:
        """The logger's further arguments for a line about this object."""
        return {}

    def _not_written(self, what: str, change: Change, detail: str) -> None:
        message = f"{what} {change.action.value} {_subject(change)}: {detail}"
        self._log(self.race_level, change.etcd_key.owner, message)

    def _log(self, level: int, object_id: str, message: str) -> None:
        LOG.log(level, "%s %s", self.actor, message, **self.context_of(object_id))


def as_error(fault: BaseException, actor: str, *, is_repeat: bool = False) -> Error:
    """Any fault as an expected one. A bug's traceback is logged, unless it has been before."""
    if isinstance(fault, Error):
        return fault
    if isinstance(fault, KeyboardInterrupt):
        return StoppedError()
    if not is_repeat:
        LOG.error("%s met a bug", actor, exc_info=fault)
    return Error(f"a bug in networking-calico: {fault!r}; the log has the details")


def _subject(change: Change) -> str:
    preposition = "from" if change.action is Action.DELETE else "in"
    return f"{change.etcd_key.kind.value} {printable(change.etcd_key.name)} {preposition} etcd"


def _subject_and_values(change: Change) -> str:
    if change.old is None or change.new is None:
        return _subject(change)
    old, new = change.old.value, change.new
    if max(len(old), len(new)) > _LONGEST_VALUE and change.differences:
        old = resources.as_bytes({each.field: each.old for each in change.differences})
        new = resources.as_bytes({each.field: each.new for each in change.differences})
    return f"{_subject(change)}: old={_shown(old)}, new={_shown(new)}"


def _shown(value: bytes) -> str:
    text = printable(value[:_LONGEST_VALUE].decode(errors="backslashreplace"))
    return text if len(value) <= _LONGEST_VALUE else f"{text}... ({len(value)} bytes)"
