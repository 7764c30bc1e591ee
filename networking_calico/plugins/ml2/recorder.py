"""Record each change's targets inside Neutron's own transaction, and run the hook after it.

An error inside the transaction is left to Neutron. It retries the request after a deadlock, and
otherwise fails it, so a change is never committed without its rows.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from oslo_context import context
from oslo_log import log
from sqlalchemy import orm

from networking_calico.config.settings import Settings
from networking_calico.db.tables import storable
from networking_calico.mirror.groups import OF_CHANGED_ADDRESSES
from networking_calico.model.plan import Target
from networking_calico.pending.table import Caller, new_row
from networking_calico.recording.indirect import BulkStatement, Cascades, table_name_of
from networking_calico.recording.targets import TABLES, RowChange
from networking_calico.recording.transaction import Recording
from networking_calico.sources import schema
from networking_calico.util.text import printable
from networking_calico.wiring import PendingWork

LOG = log.getLogger(__name__)

_INFO_KEY = "networking_calico.transaction"


@dataclasses.dataclass
class _Transaction:
    """What the listeners know of one session's transaction."""

    recording: Recording | None = None  # Most transactions only read.
    # The tables that the current flush writes. Its objects are noted, so its statements are not.
    flushing: set[str] = dataclasses.field(default_factory=set)
    # The IDs of the standard attributes whose objects this flush has deleted.
    orphaned: set[int | None] = dataclasses.field(default_factory=set)
    # Neutron's contexts in which it began or made a change. Some may be elevated to admin.
    contexts: set[Any] = dataclasses.field(default_factory=set)
    running: BulkStatement | None = None
    is_committing: bool = False
    is_committed: bool = False


class Recorder:
    """Listens to every SQLAlchemy session of the process.

    ``admit`` gets a transaction's connection, contexts and changes, and raises to stop its commit.
    """

    def __init__(
        self,
        settings: Settings,
        pending_work: Callable[[], PendingWork],
        admit: Callable[["sa.Connection", set[Any], Sequence[RowChange]], None],
    ) -> None:
        self._admit = admit
        self._settings = settings
        self._pending_work = pending_work
        self._cascades: Cascades | None = None
        # By the connection's transaction, because a statement's events don't name the session.
        self._sessions: weakref.WeakKeyDictionary[Any, weakref.ref[orm.Session]]
        self._sessions = weakref.WeakKeyDictionary()

    def subscribe(self) -> None:
        for target, event, listener in (
            (orm.Session, "after_begin", self._begun),
            (orm.Mapper, "before_insert", self._inserting),
            (orm.Mapper, "after_insert", self._inserted),
            (orm.Mapper, "before_update", self._updating),
            (orm.Mapper, "before_delete", self._deleting),
            (orm.Session, "after_flush", self._flushed),
            # The session's own do_orm_execute misses bulk_insert_mappings and its like. It also
            # comes before the autoflush, and before an update by primary key has its WHERE.
            (sa.engine.Engine, "before_execute", self._executing),
            (sa.engine.Engine, "after_execute", self._executed),
            (orm.Session, "after_soft_rollback", self._rolled_back),
            (orm.Session, "before_commit", self._committing),
            (orm.Session, "after_commit", self._committed),
            (orm.Session, "after_transaction_end", self._ended),
        ):
            db_api.sqla_listen(target, event, listener)
        registry.subscribe(self._addresses_changed, resources.ADDRESS_GROUP, events.AFTER_UPDATE)

    def _begun(self, session: orm.Session, _transaction: Any, connection: "sa.Connection") -> None:
        self._sessions[connection.get_transaction()] = weakref.ref(session)
        _note_context(session)

    def _inserting(self, mapper: Any, _connection: "sa.Connection", instance: Any) -> None:
        _transaction_of(_session_of(instance)).flushing.add(_table_name(mapper))

    def _inserted(self, mapper: Any, connection: "sa.Connection", instance: Any) -> None:
        if change := _change_of(mapper, instance):
            self._recording(_session_of(instance), connection).note(change)

    def _updating(self, mapper: Any, connection: "sa.Connection", instance: Any) -> None:
        session = _session_of(instance)
        _transaction_of(session).flushing.add(_table_name(mapper))
        if change := _change_of(mapper, instance):
            histories = {name: sa.inspect(instance).attrs[name].history for name in change.values}
            updated = [name for name, history in histories.items() if history.has_changes()]
            old = {name: each.deleted[0] for name, each in histories.items() if each.deleted}
            change = change._replace(updated=updated, replaced=old)
            self._recording(session, connection).note(change)

    def _deleting(self, mapper: Any, connection: "sa.Connection", instance: Any) -> None:
        session, table = _session_of(instance), _table_name(mapper)
        transaction, cascades = _transaction_of(session), self._cascades_of(connection)
        transaction.flushing.add(table)
        # Neutron deletes an object, and then its attributes, which by then can cascade to nothing.
        if table == schema.attributes.name and instance.id in transaction.orphaned:
            return
        if "standard_attr" in mapper.relationships and "standard_attr_id" in mapper.columns:
            transaction.orphaned.add(instance.standard_attr_id)
        if change := _change_of(mapper, instance):
            self._recording(session, connection).note(change._replace(is_delete=True))
        if row := {name: getattr(instance, name) for name in cascades.referred_columns(table)}:
            cascades.lock(connection, table, row)
            for change in cascades.changes(connection, table, row):
                self._recording(session, connection).note(change)

    def _flushed(self, session: orm.Session, _context: object) -> None:
        transaction = _transaction_of(session)
        transaction.flushing.clear()
        transaction.orphaned.clear()
        self._catch_up(session)

    def _executing(
        self,
        connection: "sa.Connection",
        statement: Any,
        many: Sequence[Mapping[str, Any]],
        one: Mapping[str, Any],
        _options: object,
    ) -> None:
        """Record a statement that is no part of a flush, and so bypasses the other listeners."""
        table = table_name_of(statement)
        if not (table and (session := self._session_on(connection))):
            return
        transaction = _transaction_of(session)
        if table in transaction.flushing:
            return
        if statement.is_delete:
            self._note_bulk_delete(session, connection, statement, many or [one])
        elif table in TABLES:
            transaction.running = BulkStatement(connection, statement, many or [one])
            for change in transaction.running.expected():
                self._recording(session, connection).expect(change)

    def _note_bulk_delete(
        self,
        session: orm.Session,
        connection: "sa.Connection",
        statement: Any,
        parameters: Sequence[Mapping[str, Any]],
    ) -> None:
        table, cascades = table_name_of(statement), self._cascades_of(connection)
        if table not in TABLES and not cascades.referred_columns(table):
            return
        recording = self._recording(session, connection)
        for deleted in BulkStatement(connection, statement, parameters).expected():
            if table in TABLES:
                recording.note(deleted)
            for change in cascades.changes(connection, table, deleted.values):
                recording.note(change)
        self._catch_up(session)

    def _executed(
        self,
        connection: "sa.Connection",
        statement: Any,
        _many: object,
        _one: object,
        _options: object,
        _result: object,
    ) -> None:
        if not (table_name_of(statement) and (session := self._session_on(connection))):
            return
        transaction = _transaction_of(session)
        running, transaction.running = transaction.running, None
        # One that has failed is left behind.
        if running and running.statement is statement:
            for change in running.made():
                self._recording(session, connection).note(change)
            self._catch_up(session)

    def _rolled_back(self, session: orm.Session, _transaction: object) -> None:
        if transaction := session.info.get(_INFO_KEY):
            transaction.flushing.clear()
            transaction.orphaned.clear()
            if transaction.recording:
                transaction.recording.rolled_back()

    def _committing(self, session: orm.Session) -> None:
        """SQLAlchemy may flush again after this event, so from now on each flush writes rows."""
        transaction = _transaction_of(session)
        transaction.is_committing = True
        # What is still unflushed may put back a row that was deleted.
        if transaction.recording and (session.new or session.deleted or session.dirty):
            session.flush()
        self._catch_up(session)

    def _committed(self, session: orm.Session) -> None:
        if (transaction := session.info.get(_INFO_KEY)) and not session.in_nested_transaction():
            transaction.is_committed = True

    def _ended(self, session: orm.Session, ended: Any) -> None:
        """The post-commit hook. It must not raise: Neutron might undo what it has just made."""
        transaction = session.info.pop(_INFO_KEY, None) if ended.parent is None else None
        if not (transaction and transaction.is_committed and (recording := transaction.recording)):
            return
        for warning in sorted(recording.warnings):
            LOG.warning("Calico driver warning for %s", printable(str(warning)))
        try:
            if rows := [row for row in recording.rows if row.is_leased]:
                self._pending_work().hooks.run(lambda: rows, rows)
        except Exception:
            LOG.exception("Calico driver met a bug in a hook, and leaves the change to a worker")

    def _addresses_changed(self, _resource: str, _event: str, _trigger: Any, payload: Any) -> None:
        # Not ``payload.resource_id``, which is spelled as in the request's URL.
        target = Target(OF_CHANGED_ADDRESSES, payload.latest_state["id"])
        work, as_logged = self._pending_work(), [new_row(target).made_by(_caller())]
        work.hooks.run(lambda: work.processor.table.rows_of({target}), as_logged)

    def _recording(self, session: orm.Session, connection: "sa.Connection") -> Recording:
        transaction = _transaction_of(session)
        _note_context(session)
        transaction.recording = transaction.recording or Recording(connection, self._settings)
        return transaction.recording

    def _cascades_of(self, connection: "sa.Connection") -> Cascades:
        self._cascades = self._cascades or Cascades(connection)
        return self._cascades

    def _session_on(self, connection: "sa.Connection") -> orm.Session | None:
        transaction = connection.get_transaction()
        reference = self._sessions.get(transaction) if transaction else None
        return reference() if reference else None

    def _catch_up(self, session: orm.Session) -> None:
        transaction = _transaction_of(session)
        if recording := transaction.recording:
            recording.sift(functools.partial(_loaded_owner, session))
            if transaction.is_committing:
                self._admit(recording.connection, transaction.contexts, recording.take_changes())
                recording.write(_caller())


def _change_of(mapper: Any, instance: Any) -> RowChange | None:
    table = TABLES.get(_table_name(mapper))
    if table is None:
        return None
    state = sa.inspect(instance)
    # A new row's defaults can't be loaded in the middle of its flush.
    read = functools.partial(getattr, instance) if state.has_identity else state.dict.get
    return RowChange(table.name, {column.name: read(column.name) for column in table.c})


def _table_name(mapper: Any) -> str:
    return getattr(mapper.local_table, "name", "")


def _session_of(instance: Any) -> orm.Session:
    session: orm.Session = sa.inspect(instance).session
    return session


def _transaction_of(session: orm.Session) -> _Transaction:
    transaction: _Transaction = session.info.setdefault(_INFO_KEY, _Transaction())
    return transaction


def _note_context(session: orm.Session) -> None:
    """oslo.db keeps the current context on the session, but takes it off before the commit."""
    if current := session.info.get("using_context"):
        _transaction_of(session).contexts.add(current)


def _loaded_owner(session: orm.Session, port_id: str) -> str | None:
    port = session.identity_map.get(session.identity_key(models_v2.Port, port_id))
    return sa.inspect(port).dict.get("device_owner") if port else None


def _caller() -> Caller:
    if not (current := context.get_current()):
        return Caller()
    # Without Keystone these come straight from the request's headers, and may be any text.
    parts = (current.request_id, current.user_id, current.project_id)
    return Caller(*(storable(printable(str(each or "")))[:64] for each in parts))
