"""What a process logs about changes: those that it writes, and those that have to wait."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from oslo_context import context
from oslo_log import log

from networking_calico.mirror import ports
from networking_calico.model.keys import Keyspace
from networking_calico.model.plan import KEY, Code, Outcome, Target
from networking_calico.pending.table import STUCK_SECONDS, Caller, Row, Summary
from networking_calico.reconciler.outcome import ChangeLog
from networking_calico.reconciler.scope import object_of
from networking_calico.util.text import printable
from networking_calico.util.threads import Throttle

LOG = log.getLogger(__name__)

_LINES_PER_OUTAGE = 20
# Faults that are closer together than this are one outage.
_CALM_SECONDS = 60
# Not logged: rows of these kinds only accompany the row of the object that was changed.
_UNLOGGED_KINDS = (
    *(KEY, ports.OF_ADDRESS, ports.OF_FLOATING_NETWORK),
    *(ports.RIVALS_OF_PORT, ports.RIVALS_IN_NETWORK, ports.RIVALS_OF_ROUTER),
)


class RequestChangeLog(ChangeLog):
    """Logs each change under its request's ID, user and project. A lost race is routine here."""

    actor = "Calico driver"
    race_level = logging.DEBUG

    def __init__(self, keyspace: Keyspace, rows: Iterable[Row]) -> None:
        super().__init__(keyspace)
        self._callers = {object_of(row.target, keyspace)[1]: row.caller for row in rows}

    def context_of(self, object_id: str) -> dict[str, Any]:
        # A policy that is written along with a port has no row. If the batch is of one object, log
        # the policy under that object's request.
        of_sole_object = next(iter(self._callers.values())) if len(self._callers) == 1 else Caller()
        return _context(self._callers.get(object_id, of_sole_object))


class BacklogLog:
    """Logs work that has to wait, in a bounded number of lines an outage. Safe between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._named: set[Target] = set()  # logged in this outage
        self._last_fault = time.monotonic()
        self._written_late = 0
        self._has_said_stuck = False
        self._reminders = Throttle()

    def outcome(self, keyspace: Keyspace, rows: Sequence[Row], outcome: Outcome) -> None:
        change_log = RequestChangeLog(keyspace, rows)
        is_repeat = all(row.last_error for row in rows) and not outcome.changes
        if not is_repeat:
            change_log.outcome(outcome)
        # While Keystone is down, skip this: the "deferred" line for each project says the same.
        if not any(target.kind == ports.OF_PROJECT for target in outcome.retry):
            for notice in outcome.notices:
                if notice.code is Code.SHARED_CAUSE and self._reminders.is_due(notice.reason):
                    change_log.warning(notice)

    def deferred(self, rows: Iterable[Row], reasons: Mapping[Target, str]) -> None:
        """Log each row whose target is in ``reasons``, on its first failure only."""
        with self._lock:
            for row in rows:
                if row.target not in reasons:
                    continue
                self._last_fault = time.monotonic()
                is_news = not row.last_error and row.target not in self._named
                if is_news and row.target.kind not in _UNLOGGED_KINDS:
                    self._name(row, reasons[row.target])

    def succeeded(self, late: Iterable[Target]) -> None:
        """Note a success. ``late`` are the targets that were written only after a delay."""
        with self._lock:
            self._written_late += sum(each.kind not in _UNLOGGED_KINDS for each in late)
            if time.monotonic() - self._last_fault > _CALM_SECONDS:
                self._named.clear()

    def sum_up(self, backlog: Summary) -> None:
        """Log a stuck backlog or a recovery. ``backlog`` covers all servers, not just this one."""
        with self._lock:
            if backlog.oldest_age >= STUCK_SECONDS and not self._has_said_stuck:
                LOG.error(
                    "Calico driver has a backlog of %d, the oldest for %d s, so etcd is out of "
                    "date. The cause is in the column last_error of the table calico_pending",
                    *backlog,
                )
                self._has_said_stuck = True
            if not backlog.rows and (self._written_late or self._has_said_stuck):
                LOG.warning(
                    "Calico driver has recovered: wrote a backlog of %d", self._written_late
                )
                self._written_late, self._has_said_stuck = 0, False

    def dropped_foreign_key(self, key: str) -> None:
        if self._reminders.is_due("foreign keys"):
            message = "Calico driver drops pending keys of another region, such as %s"
            LOG.warning(message, printable(key))

    def _name(self, row: Row, reason: str) -> None:
        if len(self._named) > _LINES_PER_OUTAGE:
            return
        self._named.add(row.target)
        if len(self._named) > _LINES_PER_OUTAGE:
            LOG.warning("Calico driver defers more changes, which the table calico_pending lists")
        else:
            subject, why = printable(str(row.target)), printable(reason)
            LOG.warning("Calico driver deferred %s: %s", subject, why, **_context(row.caller))


def _context(caller: Caller) -> dict[str, Any]:
    if not caller.request_id:
        return {}
    of_request = context.RequestContext(
        request_id=caller.request_id,
        user_id=caller.user_id or None,
        project_id=caller.project_id or None,
        overwrite=False,
    )
    return {"context": of_request}
