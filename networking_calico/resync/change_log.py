"""An outcome as log lines. Operators' tools match those of a resync, so their forms are fixed."""

import logging
from collections.abc import Iterable
from typing import Any

from oslo_log import log

from networking_calico.errors import Error, StoppedError
from networking_calico.model.keys import Keyspace
from networking_calico.model.text import printable
from networking_calico.resync.outcome import Outcome
from networking_calico.resync.plan import Action, Change, Notice
from networking_calico.resync.report import Report

LOG = log.getLogger(__name__)

_DOING = {Action.CREATE: "creating", Action.UPDATE: "updating", Action.DELETE: "deleting"}
# Room for any endpoint, and for a policy of some 40 rules.
_LONGEST_VALUE = 8000


class ChangeLog:
    """Logs a resync."""

    actor = "Resync"
    race_level = logging.WARNING  # for a write that fails or loses a race

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace

    def outcome(self, outcome: Outcome, *, dry_run: bool = False) -> None:
        self.correct(outcome.correct)
        for warning in outcome.warnings:
            self.warning(warning)
        for bug in outcome.bugs:
            self._log(logging.ERROR, bug.id, f"met a bug, and keeps the keys of {bug}")
        for change in outcome.changes if LOG.isEnabledFor(logging.INFO) else ():
            verb = f"would {change.action.value}" if dry_run else _DOING[change.action]
            self._log(logging.INFO, change.etcd_key.owner, f"{verb} {_subject_and_values(change)}")
        for change in outcome.lost:
            self._not_written("lost a race to", change, "it will look again")
        for change in outcome.failed:
            self._not_written("failed to", change, str(outcome.error))

    def correct(self, keys: Iterable[str]) -> None:
        if LOG.isEnabledFor(logging.DEBUG):
            for each in map(self._keyspace.parse, keys):
                message = f"found {each.kind.value} {printable(each.name)} correct in etcd"
                self._log(logging.DEBUG, each.owner, message)

    def warning(self, notice: Notice) -> None:
        self._log(logging.WARNING, notice.id, f"warning for {printable(str(notice))}")

    def summary(self, report: Report) -> None:
        for warning in report.shared_warnings:
            self.warning(warning)
        for phase, fields in report.phases.items():
            counts = " ".join(f"{name}={number}" for name, number in fields.items())
            ending = "would end with" if report.request.dry_run else "done:"
            LOG.info("%s phase %s %s %s", self.actor, phase.value, ending, counts)

    def as_error(self, fault: BaseException) -> Error:
        """Any fault as an expected one. A bug's traceback is logged."""
        if isinstance(fault, Error):
            return fault
        if isinstance(fault, KeyboardInterrupt):
            return StoppedError()
        LOG.error("%s met a bug", self.actor, exc_info=fault)
        return Error(f"a bug in networking-calico: {fault!r}; the log has the details")

    def context_of(self, object_id: str) -> dict[str, Any]:
        """The logger's further arguments for a line about this object."""
        return {}

    def _not_written(self, what: str, change: Change, detail: str) -> None:
        message = f"{what} {change.action.value} {_subject(change)}: {detail}"
        self._log(self.race_level, change.etcd_key.owner, message)

    def _log(self, level: int, object_id: str, message: str) -> None:
        LOG.log(level, "%s %s", self.actor, message, **self.context_of(object_id))


def _subject(change: Change) -> str:
    preposition = "from" if change.action is Action.DELETE else "in"
    return f"{change.etcd_key.kind.value} {printable(change.etcd_key.name)} {preposition} etcd"


def _subject_and_values(change: Change) -> str:
    if change.old is None or change.new is None:
        return _subject(change)
    return f"{_subject(change)}: old={_shown(change.old.value)}, new={_shown(change.new)}"


def _shown(value: bytes) -> str:
    text = printable(value[:_LONGEST_VALUE].decode(errors="backslashreplace"))
    return text if len(value) <= _LONGEST_VALUE else f"{text}... ({len(value)} bytes)"
