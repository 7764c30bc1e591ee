"""What a resync is asked to do, and its result: the ResyncResult."""

import dataclasses
import datetime
import time
from collections.abc import Mapping

from networking_calico.errors import Error
from networking_calico.model.notices import Code, Notice
from networking_calico.model.plan import Change
from networking_calico.model.resources import Json
from networking_calico.model.targets import Target
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.selection import Selection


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
