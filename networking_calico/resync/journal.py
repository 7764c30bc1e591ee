"""The log lines of a pass. Operators' tools match those of a resync, so their forms are fixed."""

import logging
from collections.abc import Iterable

from networking_calico.model.keys import Keyspace
from networking_calico.model.text import printable
from networking_calico.resync.plan import Action, Change, Notice
from networking_calico.resync.result import Result

LOG = logging.getLogger(__name__)

_DOING = {Action.CREATE: "creating", Action.UPDATE: "updating", Action.DELETE: "deleting"}


class Journal:
    """Logs a resync."""

    actor = "Resync"
    setback_level = logging.WARNING

    def progress(self, activity: str, done: int, total: int | None = None) -> None:
        """Called often during a long pass, from any thread."""

    def correct(self, keys: Iterable[str], keyspace: Keyspace) -> None:
        if LOG.isEnabledFor(logging.DEBUG):
            for place in map(keyspace.place_of, keys):
                name = printable(place.name)
                LOG.debug("%s found %s %s correct in etcd", self.actor, place.kind.value, name)

    def changed(self, change: Change) -> None:
        if LOG.isEnabledFor(logging.INFO):
            LOG.info("%s %s %s", self.actor, _DOING[change.action], _subject_and_values(change))

    def would_change(self, change: Change) -> None:
        if LOG.isEnabledFor(logging.INFO):
            LOG.info("%s would %s %s", self.actor, change.action.value, _subject_and_values(change))

    def lost_race(self, change: Change) -> None:
        self._setback("lost a race to", change, "it will look again")

    def failed(self, change: Change, error: Exception) -> None:
        self._setback("failed to", change, str(error))

    def warning(self, notice: Notice) -> None:
        LOG.warning("%s warning for %s", self.actor, printable(str(notice)))

    def bug(self, notice: Notice) -> None:
        LOG.error("%s met a bug, and keeps the keys of %s", self.actor, notice)

    def finished(self, result: Result) -> None:
        for phase in result.finished_phases:
            counts = " ".join(f"{name}={n}" for name, n in result.phases[phase].as_json().items())
            outcome = "would end with" if result.dry_run else "done:"
            LOG.info("%s phase %s %s %s", self.actor, phase.value, outcome, counts)

    def _setback(self, what: str, change: Change, detail: str) -> None:
        message = f"{what} {change.action.value} {_subject(change)}: {detail}"
        LOG.log(self.setback_level, "%s %s", self.actor, message)


class HookJournal(Journal):
    """Logs a hook, for which a lost race is routine, and whose queue reports what is deferred."""

    actor = "Calico driver"
    setback_level = logging.DEBUG

    def finished(self, result: Result) -> None:
        """A hook has no summary."""


def _subject(change: Change) -> str:
    preposition = "from" if change.action is Action.DELETE else "in"
    return f"{change.place.kind.value} {printable(change.place.name)} {preposition} etcd"


def _subject_and_values(change: Change) -> str:
    if change.old is None or change.new is None:
        return _subject(change)
    old = printable(change.old.value.decode(errors="backslashreplace"))
    return f"{_subject(change)}: old={old}, new={change.new.decode()}"
