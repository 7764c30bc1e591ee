"""Felix's endpoint reports as Neutron's port statuses.

As with the reconciler, an event only says where to look. Both sides are read afresh, and read
again after a write, so the leader and a server that handled a rebind can work on one port at once.
"""

import contextlib
import logging
import operator
from collections.abc import Callable, Collection
from typing import Any

from neutron.db import provisioning_blocks
from neutron.plugins.ml2 import db as ml2_db
from neutron_lib import context
from neutron_lib.callbacks import resources
from neutron_lib.plugins import directory

from networking_calico.errors import Error
from networking_calico.etcd.store import Store
from networking_calico.model import felix
from networking_calico.model.felix import ACTIVE, DOWN, ERROR, BoundPort, ReportKey, Reports
from networking_calico.model.keys import Keyspace
from networking_calico.plugins.ml2.status.queue import WorkQueue
from networking_calico.sources import statuses
from networking_calico.sources.database import Database

LOG = logging.getLogger(__name__)

# Longer than the queue waits before it tries again.
_DRAIN_SECONDS = 6

Touched = frozenset[ReportKey]


class PortStatuses:
    def __init__(
        self,
        database: Database,
        store: Store,
        keyspace: Keyspace,
        threads: int = 1,
        is_over: Callable[[], bool] = lambda: False,
    ) -> None:
        self._database = database
        self._store = store
        self._keyspace = keyspace
        self._is_over = is_over
        self._queue = WorkQueue("port status", self._settle, operator.or_, threads, is_over)

    def check(self, port_id: str) -> None:
        """Neutron may have reset the port's status, and reports during a rebind go unheeded."""
        self._queue.add(port_id, frozenset())

    def drain(self) -> None:
        if lost := self._queue.drain(_DRAIN_SECONDS):
            LOG.error(
                "Calico driver is stopping before it has checked the status of %d ports, such as "
                "%s. The next leader repairs this",
                len(lost),
                ", ".join(lost[:20]),
            )

    def heard(self, key: ReportKey) -> None:
        """Felix has written or deleted this key."""
        self._queue.add(key.port_id, frozenset([key]))

    def absorb(self, reports: Reports, live_hosts: Collection[str]) -> int:
        """Queue the ports whose status differs from a snapshot's. Returns how many."""
        with self._database.snapshot() as snapshot:
            ports = statuses.read_bound_ports(snapshot, None)
        count = 0
        for port in ports.values():
            touched = {port.target_key} if felix.target_is_up(port, reports) else set()
            # An ACTIVE port had a key, so that key went while nobody led. But if its host is
            # silent too, etcd may just have lost both.
            if port.status == ACTIVE and (port.host in live_hosts or not port.wants_endpoint):
                touched.add(port.own_key)
            differs = felix.wanted_status(port, reports, touched) not in (None, port.status)
            if differs or port.target_key in touched:
                self._queue.add(port.id, frozenset(touched), live=False)
                count += 1
        return count

    def _settle(self, port_id: str, touched: Touched) -> None:
        """Nothing is ``touched`` for a check."""
        port, reports = self._read(port_id)
        if port is None or self._is_over():
            return
        if (port.target_key in touched or not touched) and felix.target_is_up(port, reports):
            LOG.info("Port %s is up on its migration's target; telling Nova", port_id)
            _tell_nova_active(port_id)

        wanted = felix.wanted_status(port, reports, touched)
        while wanted and wanted != port.status and not self._is_over():
            _write_status(port, wanted)
            before, written = port, wanted
            port, reports = self._read(port_id)
            if port is None:
                return
            wanted = felix.wanted_status(port, reports, touched)
            if port.status == written:
                LOG.info("Port %s went from %s to %s", port_id, before.status, written)
                if (before.status, written) == (ERROR, ACTIVE) and not port.migrating_to:
                    # Neutron sends no event for this change.
                    _tell_nova_active(port_id)
                if port.host != before.host:
                    wanted = wanted or DOWN
            elif wanted == written:
                if written == ACTIVE and _is_blocked(port_id):
                    return
                # Neutron swallows errors while it completes provisioning.
                raise Error(f"Neutron did not make it {written}")

    def _read(self, port_id: str) -> tuple[BoundPort | None, Reports]:
        with self._database.snapshot() as snapshot:
            port = statuses.read_bound_ports(snapshot, {port_id}).get(port_id)
        if port is None:
            return None, {}
        keys = {
            felix.status_key(self._keyspace, key): key
            for key in (port.own_key, port.target_key)
            if key.host
        }
        found = self._store.get(keys)
        return port, {keys[key]: felix.parse_status(stored.value) for key, stored in found.items()}


def _write_status(port: BoundPort, status: str) -> None:
    admin = context.get_admin_context()
    if status == ACTIVE:
        # Completing in the L2 agent's own name would tell Nova even if a migration has just begun.
        l2_agent = provisioning_blocks.L2_AGENT_ENTITY
        provisioning_blocks.remove_provisioning_component(admin, port.id, resources.PORT, l2_agent)
        provisioning_blocks.provisioning_complete(admin, port.id, resources.PORT, "calico")
        return
    # During a migration, Nova would take any event as the target's.
    nova = _nova_notifier()
    with nova.context_enabled(not port.migrating_to) if nova else contextlib.nullcontext():
        directory.get_plugin().update_port_status(admin, port.id, status, port.host)


def _is_blocked(port_id: str) -> bool:
    admin = context.get_admin_context()
    return bool(provisioning_blocks.is_object_blocked(admin, port_id, resources.PORT))


def _tell_nova_active(port_id: str) -> None:
    if (nova := _nova_notifier()) and (
        port := ml2_db.get_port(context.get_admin_context(), port_id)
    ):
        nova.notify_port_active_direct(port)


def _nova_notifier() -> Any:
    return getattr(directory.get_plugin(), "nova_notifier", None)
