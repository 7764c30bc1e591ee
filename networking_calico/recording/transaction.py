"""Turn one transaction's changes into its pending rows."""

from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa

from networking_calico import mirror
from networking_calico.config.settings import Settings
from networking_calico.mirror.groups import OF_CHANGED_ADDRESSES
from networking_calico.model import bindings
from networking_calico.model.plan import KEY, Notice, Target
from networking_calico.pending.processor import GRACE_SECONDS
from networking_calico.pending.table import STATUS, Caller, Row, insert, new_row
from networking_calico.recording.targets import (
    TABLES,
    EarlierState,
    RowChange,
    closings_of,
    port_behind,
    targets_of,
    warning_of,
)
from networking_calico.sources import schema as s

# Kinds that get no hook at the commit. STATUS is left to a worker. Neutron commits an address
# group's addresses one by one, so OF_CHANGED_ADDRESSES gets its hook from the AFTER_UPDATE event.
_WITHOUT_HOOK_AT_COMMIT = (STATUS, OF_CHANGED_ADDRESSES)

_Content = tuple[str, ...]


class _Finding(NamedTuple):
    """A target that will get a row, unless it turns out not to concern a VM."""

    target: Target
    port_id: str  # of the port that caused it, or ""
    closes_for: str
    deleted: _Content  # the row whose delete made it closing, if any


class Recording:
    """Collects one transaction's changes, and writes its pending rows just before the commit.

    Only then is it known what the transaction takes away. To add one group or one address pair to
    a port, Neutron deletes them all and inserts them again.
    """

    def __init__(self, connection: "sa.Connection", settings: Settings) -> None:
        self.rows: list[Row] = []
        self.warnings: set[Notice] = set()
        self.connection = connection
        self._ignored_kinds = {t.target_kind for t in mirror.TYPES if not t.is_in_use(settings)}
        self._earlier = EarlierState(connection, settings.keyspace)
        self._changes: list[RowChange] = []
        self._unsifted: set[_Finding] = set()
        self._findings: set[_Finding] = set()
        self._inserted: set[_Content] = set()
        self._written: set[tuple[Target, str]] = set()
        # By port ID: whether the port concerns Calico, where this transaction's changes show that.
        self._matters: dict[str, bool] = {}

    def expect(self, change: RowChange) -> None:
        """Prepare for an update that can be noted only after it has been written."""
        self._earlier.see(self._resolved(change))

    def note(self, change: RowChange) -> None:
        """Record a change. Call it before the change is written, unless ``expect`` was."""
        change = self._resolved(change)
        self._changes.append(change)
        self._earlier.see(change)
        deleted = _content(change) if change.is_delete else ()
        self._inserted.discard(deleted)
        if change.is_insert:
            self._inserted.add(_content(change))
        plain = ((target, "") for target in targets_of(change))
        self._unsifted |= {
            _Finding(target, port_behind(target, change), project, deleted)
            for target, project in (*plain, *closings_of(change, self._earlier))
            if target.kind not in self._ignored_kinds
        }
        if warning := warning_of(change):
            self.warnings.add(warning)
        # Reconcile a floating IP's port even if it is not a VM's, so that a warning is logged.
        if port_id := change.values.get("fixed_port_id"):
            self._matters[port_id] = True
        if change.table == s.ports.name and change.touches("device_owner"):
            is_workload = bindings.is_workload(change.values["device_owner"])
            self._matters[change.values["id"]] = is_workload or change.updates("device_owner")

    def take_changes(self) -> list[RowChange]:
        """The changes that have been noted since the last call."""
        changes, self._changes = self._changes, []
        return changes

    def sift(self, owner_of: Callable[[str], str | None]) -> None:
        """Drop what was noted for the ports of routers and the like, where the owner is known."""
        self._findings |= {
            each for each in self._unsifted if self._concerns_calico(each.port_id, owner_of)
        }
        self._unsifted = set()

    def write(self, caller: Caller) -> None:
        """Insert the rows that are missing for what has been sifted."""
        wanted = {(each.target, self._closes_for(each)) for each in self._findings}
        closed = {target for target, project in wanted | self._written if project}
        missing = sorted(
            (target, project)
            for target, project in wanted - self._written
            if project or target not in closed
        )
        rows = [_row(target, project, caller) for target, project in missing]
        insert(self.connection, rows)
        self._written.update(missing)
        self.rows += rows

    def rolled_back(self) -> None:
        """Forget what a rollback to a savepoint may have undone: our rows, or Neutron's."""
        self._written.clear()
        self._inserted.clear()
        self._earlier.forget_locked_reads()

    def _resolved(self, change: RowChange) -> RowChange:
        table = TABLES[change.table]
        return change._replace(
            values=s.resolve_references(self.connection, table, change.values),
            replaced=s.resolve_references(self.connection, table, change.replaced),
        )

    def _closes_for(self, finding: _Finding) -> str:
        is_undone = finding.deleted in self._inserted and finding.target.kind != KEY
        return "" if is_undone else finding.closes_for

    def _concerns_calico(self, port_id: str, owner_of: Callable[[str], str | None]) -> bool:
        if not port_id:
            return True
        if port_id in self._matters:
            return self._matters[port_id]
        # Another request may have given an unowned port to a VM since this one read it.
        owner = owner_of(port_id)
        return not owner or bindings.is_workload(owner)


def _content(change: RowChange) -> _Content:
    columns = TABLES[change.table].c
    return (change.table, *(str(change.values[column.name]) for column in columns))


def _row(target: Target, closes_for: str, caller: Caller) -> Row:
    delay = 0 if target.kind == STATUS else GRACE_SECONDS
    row = new_row(target, delay=delay).made_by(caller)
    return row._replace(closes_for=closes_for, is_leased=target.kind not in _WITHOUT_HOOK_AT_COMMIT)
