"""Builds the objects, for the driver, the commands and the tests alike.

Nothing here connects to a server. What is built belongs to one process, because sockets and threads
don't survive a fork.
"""

import dataclasses
import math
import threading
import zlib
from pathlib import Path
from typing import NamedTuple

from oslo_config import cfg

from networking_calico.config.settings import Settings, load_settings, read_again
from networking_calico.db.database import Database, engine_from
from networking_calico.etcd.client import Client, Gate
from networking_calico.etcd.store import Store
from networking_calico.mirror.object_type import Backends
from networking_calico.pairing.commands import CommandGate
from networking_calico.pairing.marker import DebouncedAdvance, Marker
from networking_calico.pairing.state import Visits
from networking_calico.pending.processor import Processor
from networking_calico.pending.takers import Hooks
from networking_calico.sources.keystone import ProjectDirectory, keystone_from


class Timeouts(NamedTuple):
    """In seconds."""

    database: int
    etcd: float  # for one request; ``[calico] etcd_timeout`` applies if it is less
    etcd_retries: float  # for trying again, as during an election among etcd's members
    keystone: float


FOR_RESYNC = Timeouts(database=300, etcd=math.inf, etcd_retries=10, keystone=8)
# A dead connection is closed soon enough to catch up within 15 s. Keystone gets less time than the
# API call waits, so that an endpoint is written in time even without its project's name.
FOR_PENDING_WORK = Timeouts(database=10, etcd=5, etcd_retries=0, keystone=1.5)
# Drift is repaired within 30 s, so a dead connection must be closed well before.
FOR_DRIFT = Timeouts(database=10, etcd=10, etcd_retries=0, keystone=8)
# How long a Neutron process goes on writing before it compares the marker's two sides again.
PERMIT_SECONDS = 2


class PendingWork(NamedTuple):
    """What the hooks and workers of one Neutron process share."""

    processor: Processor
    hooks: Hooks
    marker: Marker


class CommandWork(NamedTuple):
    """What a command works with. Its first request to etcd has to pass the ``gate``."""

    backends: Backends
    marker: Marker
    gate: CommandGate


class Wiring:
    """Raises ``InputError`` for a bad option, when it first needs that option."""

    def __init__(self, conf: cfg.ConfigOpts, *, inside_neutron: bool) -> None:
        self.settings: Settings = load_settings(conf)
        self._conf = conf
        self._inside_neutron = inside_neutron
        # Neutron's workers don't register [keystone_authtoken], and in its API processes our
        # declarations would clash with keystonemiddleware's.
        self._keystone_conf = read_again(conf) if inside_neutron else conf

    def database(self, timeout: int) -> Database:
        """Not on Neutron's engine, which has no timeouts, and on Galera may read stale rows."""
        return Database(engine_from(self._conf, timeout))

    def client(
        self,
        gate: Gate | None,
        timeout: float,
        retries: float = 0,
        stop: threading.Event | None = None,
    ) -> Client:
        etcd = self.settings.etcd
        bounded = dataclasses.replace(etcd, timeout=min(etcd.timeout, timeout))
        return Client(bounded, gate=gate, retry_seconds=retries, stop=stop)

    def backends(
        self, gate: Gate, timeouts: Timeouts, stop: threading.Event | None = None
    ) -> Backends:
        return self._backends(self.database(timeouts.database), gate, timeouts, stop)

    def command_work(
        self,
        stop: threading.Event,
        *,
        only_reads: bool,
        take_over: bool = False,
        timeouts: Timeouts = FOR_RESYNC,
    ) -> CommandWork:
        database, keyspace = self.database(timeouts.database), self.settings.keyspace
        marker = self._marker(database, timeouts, stop)
        gate = CommandGate(
            marker, database, keyspace, stop, only_reads=only_reads, take_over=take_over
        )
        return CommandWork(self._backends(database, gate, timeouts, stop), marker, gate)

    def pending_work(self, timeouts: Timeouts = FOR_PENDING_WORK) -> PendingWork:
        database = self.database(timeouts.database)
        marker = self._marker(database, timeouts)
        gate, fence_key = Gate(marker.permit, PERMIT_SECONDS), self.settings.keyspace.fence_key
        backends = self._backends(database, gate, timeouts, fence_key=fence_key)
        processor = Processor(backends, gate, DebouncedAdvance(marker).wait_for_advance)
        return PendingWork(processor, Hooks(processor), marker)

    def _backends(
        self,
        database: Database,
        gate: Gate,
        timeouts: Timeouts,
        stop: threading.Event | None = None,
        fence_key: str = "",
    ) -> Backends:
        if self._inside_neutron:
            # A new connection may be to a replica that has been promoted, and lacks some changes.
            # What it says must not be written under a permit that the old primary gave.
            database.on_connecting(gate.expire)
        store = Store(self.client(gate, timeouts.etcd, timeouts.etcd_retries, stop), fence_key)
        projects = ProjectDirectory(keystone_from(self._keystone_conf), timeouts.keystone)
        return Backends(self.settings, database, store, projects, self._inside_neutron)

    def _marker(
        self, database: Database, timeouts: Timeouts, stop: threading.Event | None = None
    ) -> Marker:
        """It has a client of its own, whose timeouts don't count as the reconciler's."""
        client = self.client(None, timeouts.etcd, timeouts.etcd_retries, stop)
        return Marker(database, client, self.settings.keyspace, Visits(self._visits_file()))

    def _visits_file(self) -> Path | None:
        """None for a command, which may have been given the config of a copy.

        Its name depends on the config files, in case a second Neutron shares this folder.
        """
        if not self._inside_neutron:
            return None
        of_files = zlib.crc32(repr(self._conf.config_file).encode())
        return Path(self._conf.state_path, f"calico-in-step-{of_files:08x}")
