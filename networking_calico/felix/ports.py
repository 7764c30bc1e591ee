"""Felix's endpoint reports as Neutron's port statuses.

As with the reconciler, an event only says where to look. Both sides are read afresh, and read
again after a write, so the leader and a worker that checks a rebind can work on one port at once.
"""

import threading
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from oslo_log import log

from networking_calico.db.database import Ids, in_lists
from networking_calico.felix.work_queue import WorkQueue
from networking_calico.mirror.object_type import Backends
from networking_calico.model import felix
from networking_calico.model.felix import (
    ACTIVE,
    DOWN,
    ERROR,
    BoundPort,
    ReportKey,
    Reports,
)
from networking_calico.model.plan import Target
from networking_calico.pairing.marker import Marker
from networking_calico.pending.processor import Processor
from networking_calico.pending.table import Lane, Row
from networking_calico.sources import statuses
from networking_calico.sources.statuses import read_reports
from networking_calico.util.errors import Error, UnavailableError
from networking_calico.util.threads import start

LOG = log.getLogger(__name__)

# Neutron announces each change of status on the bus, and blocks while the bus is down.
_WRITES_NEED = "the message bus ([DEFAULT] transport_url) and the database"


# Few enough to be done before their lease runs out.
_ROWS_PER_BATCH = 20
_SECONDS_TO_REACH_NOVA = 2


class NeutronApi(Protocol):
    agent_down_time: int  # seconds without a heartbeat after which an agent counts as dead
    send_events_interval: int  # seconds for which an event for Nova may wait in memory

    def report_agent(self, host: str, has_restarted: bool) -> None: ...

    def write_status(self, port: BoundPort, status: str) -> None:
        """Neutron logs and swallows a failure to write ACTIVE, so read the port again to know."""

    def is_blocked(self, port_id: str) -> bool:
        """Whether something else, such as DHCP, keeps the port from going ACTIVE."""

    def tell_nova_active(self, port_id: str) -> None: ...


class ReportChanges(NamedTuple):
    """What Felix is known to have done to a port's keys. Empty asks only for a check."""

    written: frozenset[ReportKey] = frozenset()
    withdrawn: frozenset[ReportKey] = frozenset()

    def followed_by(self, newer: "ReportChanges") -> "ReportChanges":
        return ReportChanges(self.written | newer.written, self.withdrawn | newer.withdrawn)


class _Reading(NamedTuple):
    port: BoundPort | None
    reports: Reports
    target_since: int = 0  # tells the target's report in this migration from that in another


class PortStatuses:
    def __init__(
        self,
        backends: Backends,
        marker: Marker,
        neutron: NeutronApi,
        threads: int = 1,
        is_over: Callable[[], bool] = lambda: False,
    ) -> None:
        self._database, self._store = backends.database, backends.store
        self._keyspace = backends.keyspace
        self._marker = marker
        self._neutron = neutron
        self._is_over = is_over
        self._queue = WorkQueue(
            "port status", _WRITES_NEED, self._settle, ReportChanges.followed_by, threads, is_over
        )
        # For each migrating port whose target Nova has been told of: since when that has reported.
        self._announced: dict[str, int] = {}

    def check(self, port_id: str, *, is_repeat: bool) -> bool:
        """Restore a port's status after a rebind. Returns whether Nova was sent an event.

        Neutron has reset the status, and Felix's reports during the rebind were ignored.
        ``is_repeat`` means that an earlier check may have died before its event reached Nova.
        """
        if self._settle(port_id, ReportChanges()):
            return True
        port = self._read(port_id).port if is_repeat else None
        if port and port.status == ACTIVE and not port.migrating_to:
            self._neutron.tell_nova_active(port_id)
            return True
        return False

    def heard(self, key: ReportKey, *, is_withdrawn: bool) -> None:
        keys = frozenset([key])
        self._queue.add(
            key.port_id,
            ReportChanges(withdrawn=keys) if is_withdrawn else ReportChanges(written=keys),
        )

    def check_hosts(self, hosts: Collection[str]) -> None:
        """Look again at the reports of hosts that have sent a heartbeat.

        No event comes for a report that starts to count with a heartbeat, nor for a status that the
        database has lost in a failover.
        """
        for some in in_lists(hosts):
            if reports := statuses.reports_of_hosts(self._store, self._keyspace, some):
                self.absorb(reports, {key.port_id for key in reports}, ())

    def absorb(self, reports: Reports, port_ids: Ids, complete_hosts: Collection[str]) -> int:
        """Queue those of the ports that the reports have news for. Returns how many.

        ``complete_hosts`` are those that are sure to have all their reports in etcd.
        """
        with self._database.snapshot() as snapshot:
            ports = statuses.read_bound_ports(snapshot, port_ids)
        count = 0
        for port in ports.values():
            written = {port.target_key} if felix.target_is_ready(port, reports) else set()
            # An ACTIVE port once had a report. If that is gone, Felix withdrew it while there was
            # no leader, unless etcd lost it.
            had_key = port.status == ACTIVE and (
                port.host in complete_hosts or not port.wants_endpoint
            )
            withdrawn = {port.own_key} if had_key and port.own_key not in reports else set()
            differs = felix.wanted_status(port, reports, withdrawn) not in (None, port.status)
            if differs or written:
                self._queue.add(
                    port.id, ReportChanges(frozenset(written), frozenset(withdrawn)), live=False
                )
                count += 1
        return count

    def _settle(self, port_id: str, news: ReportChanges) -> bool:
        """Returns whether it wrote a status or told Nova anything."""
        port, reports, _ = reading = self._read(port_id)
        if self._is_over():
            return False
        has_acted = self._announce_target(port_id, reading, news)
        if port is None:
            return False

        wanted, is_second_try = felix.wanted_status(port, reports, news.withdrawn), False
        while wanted and wanted != port.status and not self._is_over():
            self._neutron.write_status(port, wanted)
            before, written, has_acted = port, wanted, True
            port, reports, _ = self._read(port_id)
            if port is None:
                break
            wanted = felix.wanted_status(port, reports, news.withdrawn)
            if port.status == written:
                self._announce_change(port, before.status)
                if port.host != before.host:
                    wanted = wanted or DOWN
            elif wanted == written:
                if written == ACTIVE and self._neutron.is_blocked(port_id):
                    break
                # Neutron's transaction may still have seen a block that another writer was lifting.
                if is_second_try:
                    raise Error(f"Neutron did not make it {written}")
                is_second_try = True
        return has_acted

    def _announce_change(self, port: BoundPort, old_status: str) -> None:
        LOG.info("Port %s went from %s to %s", port.id, old_status, port.status)
        if (old_status, port.status) == (ERROR, ACTIVE) and not port.migrating_to:
            # Neutron sends no event for this change.
            self._neutron.tell_nova_active(port.id)

    def _announce_target(self, port_id: str, reading: _Reading, news: ReportChanges) -> bool:
        """Tell Nova if the target of the port's migration has become ready. Returns whether."""
        port, reports, since = reading
        if port is None or not port.migrating_to:
            self._announced.pop(port_id, None)
            return False
        # The target goes on to say "up" when QEMU starts there, and "down" again at an abort.
        is_first_word = port.target_key in news.written and self._announced.get(port_id) != since
        if not (is_first_word or news == ReportChanges()) or not felix.target_is_ready(
            port, reports
        ):
            return False
        LOG.info("Port %s is ready on its migration's target; telling Nova", port_id)
        self._neutron.tell_nova_active(port_id)
        if is_first_word:
            self._announced[port_id] = since
        return True

    def _read(self, port_id: str) -> _Reading:
        with self._database.snapshot() as snapshot:
            port = statuses.read_bound_ports(snapshot, {port_id}).get(port_id)
        if port is None:
            return _Reading(None, {})
        found = read_reports(self._store, self._keyspace, (port.own_key, port.target_key))
        reports = {key: each.status if each.counts else None for key, each in found.items()}
        # Ignore a DOWN or an ERROR from before a restore of etcd: it may be long out of date.
        is_bad_news = reports.get(port.own_key) in (DOWN, ERROR)
        if (
            is_bad_news
            and found[port.own_key].revision <= self._marker.compare().expected_state.lost_revision
        ):
            reports[port.own_key] = None
        target = found.get(port.target_key)
        return _Reading(port, reports, target.since if target else 0)


class RebindTaker:
    """Has a thread of its own, because a status write blocks while the message bus is down."""

    def __init__(
        self,
        processor: Processor,
        statuses: PortStatuses,
        neutron: NeutronApi,
        stopping: threading.Event,
    ) -> None:
        self._processor = processor
        self._statuses = statuses
        self._seconds_until_sent = neutron.send_events_interval + _SECONDS_TO_REACH_NOVA
        self._stopping = stopping

    def step(self) -> None:
        """Work until nothing is due. Raises at an outage, which would stop the next batch too."""
        table = self._processor.table
        while not self._stopping.is_set() and (
            rows := table.take_due(Lane.STATUS, _ROWS_PER_BATCH)
        ):
            errors: dict[Target, Error] = {}
            with_event, outage = [], None
            for target in dict.fromkeys(row.target for row in rows):
                own = [row for row in rows if row.target == target]
                try:
                    if outage:
                        raise outage
                    if self._statuses.check(target.id, is_repeat=any(row.attempts for row in own)):
                        with_event += own
                except Exception as fault:  # noqa: BLE001 - Neutron's errors have no common base
                    errors[target] = self._processor.as_error(fault, own)
                    outage = fault if isinstance(fault, UnavailableError) else None
            if with_event:
                start(self._finish_once_sent, with_event)
            others = [row for row in rows if row not in with_event]
            self._processor.settle(others, {target: str(error) for target, error in errors.items()})
            if outage:
                raise outage

    def _finish_once_sent(self, rows: list[Row]) -> None:
        """Keep the rows until Neutron has sent its queued events, so a crash causes a resend."""
        if not self._stopping.wait(self._seconds_until_sent):
            self._processor.settle(rows, {})
