"""The driver's ways to reach etcd, the database and Keystone from inside Neutron."""

import dataclasses
import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from neutron_lib.db import api as db_api
from oslo_config import cfg

from networking_calico.config import load_settings, read_again
from networking_calico.db.upgrade import upgrade_tables
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.etcd.tls import tls_context
from networking_calico.resets.marker import Marker, State
from networking_calico.resync import assembly
from networking_calico.resync.reconciler import Reconciler
from networking_calico.resync.run import Resync
from networking_calico.sources.database import Database
from networking_calico.sources.engine import engine_from
from networking_calico.sources.keystone import keystone_from
from networking_calico.sources.projects import ProjectDirectory

T = TypeVar("T")

# A connection that died silently is given up soon enough to catch up within 15 s.
_SHORT_ETCD_TIMEOUT_SECONDS = 5
_SHORT_DATABASE_TIMEOUT_SECONDS = 10
# Less than a hook's wait, so that an endpoint is written in time even without its project's name.
_HOOK_KEYSTONE_WAIT_SECONDS = 1.5


class PerProcess(Generic[T]):
    """A value made on first use in each process. Sockets and threads don't survive a fork.

    Two threads may both call ``make``, so it must start nothing.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._by_pid: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        return self._by_pid.get(pid) or self._by_pid.setdefault(pid, self._make())


class Connections:
    """Checks the configuration, and upgrades our tables, at once.

    Whatever it hands out belongs to the calling process.
    """

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.settings = load_settings(conf)
        self._patient_engine = PerProcess(lambda: engine_from(conf))
        # Not Neutron's engine, which has no timeouts, and on Galera may read from a node that lags.
        self._engine = PerProcess(
            lambda: engine_from(conf, timeout=_SHORT_DATABASE_TIMEOUT_SECONDS)
        )
        self.database = Database(self._engine.get)
        # Neutron's workers don't register [keystone_authtoken], and in its API processes our
        # declarations would clash with keystonemiddleware's.
        self._keystone_conf = read_again(conf)
        keystone_from(self._keystone_conf)
        tls_context(self.settings.etcd)
        upgrade_tables(db_api.get_context_manager().writer.get_engine())
        self._marker = PerProcess(
            lambda: Marker(self.database, Store(self.client()), self.settings.keyspace)
        )

    def marker(self) -> Marker:
        return self._marker.get()

    def check_for_reset(self) -> State:
        return self.marker().check()

    def client(self, timeout: float = _SHORT_ETCD_TIMEOUT_SECONDS) -> Client:
        etcd = self.settings.etcd
        return Client(dataclasses.replace(etcd, timeout=min(etcd.timeout, timeout)))

    def hook_reconciler(self) -> Reconciler:
        store = Store(self.client(), self.settings.keyspace.fence_key)
        return self._reconciler(self.database, store, _HOOK_KEYSTONE_WAIT_SECONDS)

    def resync(self, stop: threading.Event) -> Resync:
        database = Database(self._patient_engine.get)
        store = Store(Client(self.settings.etcd, assembly.ETCD_RETRY_SECONDS, stop))
        reconciler = self._reconciler(database, store, assembly.KEYSTONE_WAIT_SECONDS)
        return Resync(reconciler, database, self.settings.max_delete_percent, stop)

    def _reconciler(self, database: Database, store: Store, keystone_wait: float) -> Reconciler:
        projects = ProjectDirectory(keystone_from(self._keystone_conf), keystone_wait)
        return assembly.assemble(self.settings, database, store, projects, inside_neutron=True)
