"""Pending work inside Neutron: where its rows are kept, and the threads that take them."""

import threading
from collections.abc import Collection

import sqlalchemy as sa
from neutron_lib.db import api as db_api
from oslo_log import log

from networking_calico import background
from networking_calico.db import creation, tables
from networking_calico.etcd.store import Store
from networking_calico.pending.backlog_log import BacklogLog
from networking_calico.pending.budgets import Budgets
from networking_calico.pending.hooks import Hooks
from networking_calico.pending.processor import Processor
from networking_calico.pending.queue import Queue, Row, Share
from networking_calico.pending.taker import Taker
from networking_calico.plugins.ml2.connections import Connections, PerProcess
from networking_calico.plugins.ml2.retry import repeat
from networking_calico.plugins.ml2.status.ports import PortStatuses
from networking_calico.plugins.ml2.status.rebinds import RebindTaker
from networking_calico.plugins.ml2.worker import ThreadWorker
from networking_calico.sources.database import Database

LOG = log.getLogger(__name__)

_POLL_SECONDS = 0.5


class PendingWork:
    """Creates our tables if need be. Without them, each process keeps its rows in memory."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self.is_durable = _ensure_tables()
        self._processor = PerProcess(self._new_processor)
        self._hooks = PerProcess(lambda: Hooks(self.processor()))
        self._takers_started = PerProcess(threading.Lock)

    def processor(self) -> Processor:
        return self._processor.get()

    def hooks(self) -> Hooks:
        return self._hooks.get()

    def add(self, rows: Collection[Row]) -> None:
        self.processor().queue.add(rows)
        # No worker can see rows in memory, so this process takes them itself.
        if not self.is_durable and self._takers_started.get().acquire(blocking=False):
            self.start_takers(threading.Event())

    def start_takers(self, stopping: threading.Event) -> None:
        processor, connections = self.processor(), self._connections
        store, keyspace = Store(connections.client()), connections.settings.keyspace
        statuses = PortStatuses(connections.database, store, keyspace)
        steps = {
            Share.SMALL: Taker(processor, Share.SMALL, stopping.is_set).step,
            Share.LARGE: Taker(processor, Share.LARGE, stopping.is_set).step,
            Share.STATUS: RebindTaker(processor, statuses, stopping).step,
        }
        for share, step in steps.items():
            background.start(repeat, share.value, step, _POLL_SECONDS, stopping.wait)

    def _new_processor(self) -> Processor:
        database = self._connections.database if self.is_durable else _tables_in_memory()
        reconciler = self._connections.hook_reconciler()
        return Processor(reconciler, Queue(database), Budgets(database), BacklogLog())


class PendingWorker(ThreadWorker):
    """Runs on every server, so the work doesn't depend on who holds the election key."""

    def __init__(self, pending_work: PendingWork) -> None:
        super().__init__("calico pending work")
        self._pending_work = pending_work

    def run(self, stopping: threading.Event) -> None:
        LOG.info("Calico driver takes pending work")
        self._pending_work.start_takers(stopping)


def _ensure_tables() -> bool:
    try:
        creation.ensure_tables(db_api.get_context_manager().writer.get_engine())
    except creation.NoTablesError as error:
        LOG.error(
            "Calico driver can't create its tables: %s. Hooks still write to etcd, but a change is "
            "lost if its process dies first, and a wiped or restored etcd goes unnoticed. Run "
            "'neutron-db-manage --subproject networking-calico upgrade heads' as a database user "
            "who may create tables, then restart Neutron",
            error,
        )
        return False
    return True


def _tables_in_memory() -> Database:
    # The data lives in the pool's one connection, which threads use in turn.
    engine = sa.create_engine(
        "sqlite://",
        poolclass=sa.pool.QueuePool,
        pool_size=1,
        max_overflow=0,
        connect_args={"check_same_thread": False},
    )
    tables.METADATA.create_all(engine)
    return Database(lambda: engine)
