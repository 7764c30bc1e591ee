"""Felix's endpoint reports as Neutron's port statuses.

As with the reconciler, an event only says where to look. Both sides are read afresh, and read
again after a write, so the leader and a worker that checks a rebind can work on one port at once.
"""

import operator
from collections.abc import Callable, Collection

from oslo_log import log

from networking_calico.errors import Error
from networking_calico.etcd.store import Store
from networking_calico.model import felix
from networking_calico.model.felix import ACTIVE, DOWN, ERROR, BoundPort, ReportKey, Reports
from networking_calico.model.keys import Keyspace
from networking_calico.plugins.ml2.status import writes
from networking_calico.plugins.ml2.status.queue import WorkQueue
from networking_calico.sources import statuses
from networking_calico.sources.database import Database

LOG = log.getLogger(__name__)

# Neutron announces each change of status on the bus, and blocks for as long as the bus is away.
_WRITES_NEED = "the message bus ([DEFAULT] transport_url) and the database"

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
        self._queue = WorkQueue(
            "port status", _WRITES_NEED, self._settle, operator.or_, threads, is_over
        )

    def check(self, port_id: str, *, is_repeat: bool) -> bool:
        """Settle a port that has been rebound. Returns whether Nova was sent an event.

        Neutron has reset the port's status, and reports during the rebind went unheeded.
        ``is_repeat`` says that an earlier check may have died before its event had left.
        """
        if self._settle(port_id, frozenset()):
            return True
        port = self._read(port_id)[0] if is_repeat else None
        if port and port.status == ACTIVE and not port.migrating_to:
            writes.tell_nova_active(port_id)
            return True
        return False

    def heard(self, key: ReportKey) -> None:
        """Felix has written or deleted this key."""
        self._queue.add(key.port_id, frozenset([key]))

    def absorb(self, reports: Reports, live_hosts: Collection[str]) -> int:
        """Queue the ports whose status differs from a snapshot's. Returns how many."""
        with self._database.snapshot() as snapshot:
            ports = statuses.read_bound_ports(snapshot, None)
        count = 0
        for port in ports.values():
            touched = {port.target_key} if felix.target_is_ready(port, reports) else set()
            # An ACTIVE port had a key, so that key went while nobody led. But if its host is
            # silent too, etcd may just have lost both.
            if port.status == ACTIVE and (port.host in live_hosts or not port.wants_endpoint):
                touched.add(port.own_key)
            differs = felix.wanted_status(port, reports, touched) not in (None, port.status)
            if differs or port.target_key in touched:
                self._queue.add(port.id, frozenset(touched), live=False)
                count += 1
        return count

    def _settle(self, port_id: str, touched: Touched) -> bool:
        """``touched`` is empty when the caller only wants the port checked again.

        Returns whether it wrote a status or told Nova anything.
        """
        port, reports = self._read(port_id)
        if port is None or self._is_over():
            return False
        is_target_news = port.target_key in touched or not touched
        if has_acted := is_target_news and felix.target_is_ready(port, reports):
            LOG.info("Port %s is ready on its migration's target; telling Nova", port_id)
            writes.tell_nova_active(port_id)

        wanted = felix.wanted_status(port, reports, touched)
        while wanted and wanted != port.status and not self._is_over():
            writes.write_status(port, wanted)
            before, written, has_acted = port, wanted, True
            port, reports = self._read(port_id)
            if port is None:
                break
            wanted = felix.wanted_status(port, reports, touched)
            if port.status == written:
                LOG.info("Port %s went from %s to %s", port_id, before.status, written)
                if (before.status, written) == (ERROR, ACTIVE) and not port.migrating_to:
                    # Neutron sends no event for this change.
                    writes.tell_nova_active(port_id)
                if port.host != before.host:
                    wanted = wanted or DOWN
            elif wanted == written:
                if written == ACTIVE and writes.is_blocked(port_id):
                    break
                raise Error(f"Neutron did not make it {written}")
        return has_acted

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
