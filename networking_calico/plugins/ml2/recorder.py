"""Record each change's targets inside Neutron's own transaction, and run the hook after it.

An error inside the transaction is left to Neutron. It retries the request after a deadlock, and
otherwise fails it, so a change is never committed without its rows.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from oslo_context import context
from oslo_log import log
from sqlalchemy import orm

from networking_calico import mirror
from networking_calico.config import Settings
from networking_calico.mirror.address_groups import OF_CHANGED_ADDRESSES
from networking_calico.model import bindings
from networking_calico.model.notices import Notice
from networking_calico.model.targets import Target
from networking_calico.model.text import printable
from networking_calico.pending import hooks, row_changes
from networking_calico.pending import table as pending_table
from networking_calico.pending.row_changes import RowChange
from networking_calico.pending.rows import STATUS, Row, new_row
from networking_calico.wiring import PendingWork

LOG = log.getLogger(__name__)

_INFO_KEY = "networking_calico.recording"
# No hook runs at commit for these. A worker checks statuses. Neutron commits an address group's
# addresses one by one, so that hook runs on the AFTER_UPDATE event that follows the last.
_WITHOUT_HOOK_AT_COMMIT = (STATUS, OF_CHANGED_ADDRESSES)


@dataclasses.dataclass
class _Recording:
    """What has been recorded for one transaction."""

    # The current flush's targets, each with the ID of the port that caused it, or "".
    unwritten: set[tuple[Target, str]] = dataclasses.field(default_factory=set)
    written: set[Target] = dataclasses.field(default_factory=set)
    rows: list[Row] = dataclasses.field(default_factory=list)
    # By port ID: whether the port concerns Calico, where this transaction's changes show that.
    matters: dict[str, bool] = dataclasses.field(default_factory=dict)
    warnings: set[Notice] = dataclasses.field(default_factory=set)
    is_committed: bool = False


class Recorder:
    """Listens to every SQLAlchemy session of the process."""

    def __init__(self, settings: Settings, pending_work: Callable[[], PendingWork]) -> None:
        self._keyspace = settings.keyspace
        self._ignored_kinds = {t.target_kind for t in mirror.TYPES if not t.is_in_use(settings)}
        self._pending_work = pending_work

    def subscribe(self) -> None:
        for target, event, listener in (
            (orm.Mapper, "after_insert", self._inserted),
            (orm.Mapper, "before_update", self._updating),
            (orm.Mapper, "before_delete", self._deleting),
            (orm.Session, "do_orm_execute", self._executing),
            (orm.Session, "after_flush", self._write_rows),
            (orm.Session, "after_soft_rollback", self._rolled_back),
            (orm.Session, "after_commit", self._committed),
            (orm.Session, "after_transaction_end", self._ended),
        ):
            db_api.sqla_listen(target, event, listener)
        registry.subscribe(self._addresses_changed, resources.ADDRESS_GROUP, events.AFTER_UPDATE)

    def _inserted(self, mapper: Any, _connection: "sa.Connection", instance: Any) -> None:
        if change := _change_of(mapper, instance):
            self._note(_session_of(instance), change, ())

    def _updating(self, mapper: Any, connection: "sa.Connection", instance: Any) -> None:
        if change := _change_of(mapper, instance):
            attributes = sa.inspect(instance).attrs
            updated = [name for name in change.values if attributes[name].history.has_changes()]
            self._note_before(_session_of(instance), connection, change._replace(updated=updated))

    def _deleting(self, mapper: Any, connection: "sa.Connection", instance: Any) -> None:
        if change := _change_of(mapper, instance):
            self._note_before(_session_of(instance), connection, change._replace(is_delete=True))

    def _executing(self, state: "orm.ORMExecuteState") -> Any:
        """Record a bulk UPDATE or DELETE, which bypasses the other listeners, from its rows."""
        if not (state.is_update or state.is_delete):
            return None
        statement: Any = state.statement
        if (table := statement.table).name not in row_changes.TABLES:
            return None
        session, connection = state.session, state.session.connection()
        chosen = sa.select(table).with_for_update()
        if statement.whereclause is not None:
            chosen = chosen.where(statement.whereclause)
        rows = list(map(dict, connection.execute(chosen).mappings()))
        for old in rows:
            updated = list(old) if state.is_update else None
            change = RowChange(table.name, old, updated, state.is_delete)
            self._note_before(session, connection, change)
        result = state.invoke_statement()
        if state.is_update:
            # Read the rows again, because the update may have moved one to another object.
            for old in rows:
                same_key = (key == old[key.name] for key in table.primary_key)
                for new in connection.execute(sa.select(table).where(*same_key)).mappings():
                    self._note(session, RowChange(table.name, dict(new), list(old)), ())
        self._write_rows(session)
        return result

    def _note_before(
        self, session: orm.Session, connection: "sa.Connection", change: RowChange
    ) -> None:
        self._note(session, change, row_changes.targets_before(change, connection, self._keyspace))

    def _note(self, session: orm.Session, change: RowChange, found: Iterable[Target]) -> None:
        recording: _Recording = session.info.setdefault(_INFO_KEY, _Recording())
        targets = {*row_changes.targets_of(change), *found}
        recording.unwritten |= {
            (target, row_changes.port_behind(target, change))
            for target in targets
            if target.kind not in self._ignored_kinds
        }
        if warning := row_changes.warning_of(change):
            recording.warnings.add(warning)
        # Reconcile a floating IP's port even if it is not a VM's, so that a warning is logged.
        if port_id := change.values.get("fixed_port_id"):
            recording.matters[port_id] = True
        if change.table == models_v2.Port.__tablename__ and change.touches("device_owner"):
            is_workload = bindings.is_workload(change.values["device_owner"])
            recording.matters[change.values["id"]] = is_workload or change.updates("device_owner")

    def _write_rows(self, session: orm.Session, *_: object) -> None:
        if not (recording := session.info.get(_INFO_KEY)):
            return
        targets = {
            target
            for target, port_id in recording.unwritten
            if target not in recording.written and _concerns_calico(port_id, session, recording)
        }
        recording.unwritten = set()
        if targets:
            request_id = _request_id()
            rows = [_row(target, request_id) for target in sorted(targets)]
            pending_table.insert(session.connection(), rows)
            recording.written |= targets
            recording.rows += rows

    def _rolled_back(self, session: orm.Session, _transaction: object) -> None:
        """Forget which targets have rows: a rollback to a savepoint may have removed some."""
        if recording := session.info.get(_INFO_KEY):
            recording.written.clear()

    def _committed(self, session: orm.Session) -> None:
        if (recording := session.info.get(_INFO_KEY)) and not session.in_nested_transaction():
            recording.is_committed = True

    def _ended(self, session: orm.Session, transaction: Any) -> None:
        """The post-commit hook. It must not raise: Neutron might undo what it has just made."""
        recording = session.info.pop(_INFO_KEY, None) if transaction.parent is None else None
        if not (recording and recording.is_committed):
            return
        for warning in sorted(recording.warnings):
            LOG.warning("Calico driver warning for %s", printable(str(warning)))
        try:
            if rows := [row for row in recording.rows if row.is_leased]:
                self._pending_work().hooks.run(lambda: rows, rows)
        except Exception:
            LOG.exception("Calico driver met a bug in a hook, and leaves the change to a worker")

    def _addresses_changed(self, _resource: str, _event: str, _trigger: Any, payload: Any) -> None:
        target = Target(OF_CHANGED_ADDRESSES, payload.resource_id)
        work, as_logged = self._pending_work(), [new_row(target, _request_id())]
        work.hooks.run(lambda: work.processor.table.rows_of({target}), as_logged)


def _change_of(mapper: Any, instance: Any) -> RowChange | None:
    table = row_changes.TABLES.get(getattr(mapper.local_table, "name", ""))
    if table is None:
        return None
    state = sa.inspect(instance)
    # A new row's defaults can't be loaded in the middle of its flush.
    read = functools.partial(getattr, instance) if state.has_identity else state.dict.get
    return RowChange(table.name, {column.name: read(column.name) for column in table.c})


def _session_of(instance: Any) -> orm.Session:
    session: orm.Session = sa.inspect(instance).session
    return session


def _concerns_calico(port_id: str, session: orm.Session, recording: _Recording) -> bool:
    """False for the ports of routers and the like, where the session can tell."""
    if not port_id:
        return True
    if port_id in recording.matters:
        return recording.matters[port_id]
    port = session.identity_map.get(session.identity_key(models_v2.Port, port_id))
    owner = port and sa.inspect(port).dict.get("device_owner")
    # Another request may have given an unowned port to a VM since this one read it.
    return not owner or bindings.is_workload(owner)


def _request_id() -> str:
    current = context.get_current()
    return str(current.request_id)[:64] if current else ""


def _row(target: Target, request_id: str) -> Row:
    delay = 0 if target.kind == STATUS else hooks.GRACE_SECONDS
    row = new_row(target, request_id, delay)
    return row._replace(is_leased=target.kind not in _WITHOUT_HOOK_AT_COMMIT)
