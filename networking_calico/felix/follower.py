"""Follow what Felix writes to etcd, and pass its heartbeats and endpoint reports on to Neutron."""

import datetime
import functools
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from oslo_log import log

from networking_calico.db.database import Database
from networking_calico.etcd.watch import Watch
from networking_calico.felix.ports import NeutronApi, PortStatuses
from networking_calico.felix.work_queue import WorkQueue
from networking_calico.mirror.object_type import Backends
from networking_calico.model import felix
from networking_calico.model.felix import Heartbeat
from networking_calico.model.resources import Stored
from networking_calico.pairing.marker import Marker
from networking_calico.sources import statuses

LOG = log.getLogger(__name__)

T = TypeVar("T")


_AGENT_THREADS = 2


class Follower:
    """Watches Felix's keys while this server is the leader, which is until ``is_over``."""

    def __init__(
        self, backends: Backends, marker: Marker, neutron: NeutronApi, is_over: Callable[[], bool]
    ) -> None:
        self._keyspace = keyspace = backends.keyspace
        self._watch = Watch(backends.store, keyspace.felix_prefix)
        self._agents = AgentStatuses(backends.database, neutron, is_over)
        threads = backends.settings.status_threads
        self._ports = PortStatuses(backends, marker, neutron, threads, is_over)
        self._marker = marker
        self._is_over = is_over
        self._resets = 0  # as of the last snapshot
        self._is_caught_up = False
        self._heartbeat_revisions: dict[str, int] = {}
        self._unstorable_names: set[str] = set()

    def step(self) -> None:
        """Watch until the connection ends. After an error, this can simply be called again."""
        # Take a new snapshot after a restore of etcd: resuming the watch could miss changes.
        if not self._is_caught_up or self._has_been_reset():
            self._absorb_snapshot()
        for changes in self._watch.changes():
            if self._is_over():
                return
            # The watch won't give these again, so a failure here calls for a new snapshot.
            self._is_caught_up = False
            # Ignore deletions after a reset: etcd lost those keys, and Felix did not withdraw them.
            if None in changes.values() and self._has_been_reset():
                return
            for key, stored in changes.items():
                self._dispatch(key, stored)
            self._is_caught_up = True

    def _has_been_reset(self) -> bool:
        return self._marker.compare().expected_state.resets != self._resets

    def _absorb_snapshot(self) -> None:
        started, self._is_caught_up = time.monotonic(), False
        resets_before = self._marker.compare().expected_state.resets
        heartbeats, reports = {}, {}
        self._heartbeat_revisions = {}
        parse_status = functools.cache(felix.parse_status)
        for text, stored in self._watch.snapshot().items():
            if (key := self._parse_key(text)) is None:
                continue
            if key.port_id:
                reports[key] = _parsed(parse_status, text, stored)
            elif heartbeat := _parsed(felix.parse_heartbeat, text, stored):
                heartbeats[key.host] = heartbeat
                self._heartbeat_revisions[key.host] = stored.revision
        # Felix writes all its reports only when it starts. So after etcd has lost data, a host's
        # reports are complete only if its Felix has restarted since.
        lost_at = self._marker.compare().expected_state.lost_at
        complete = {
            host
            for host, each in heartbeats.items()
            if not lost_at or each.has_started_since(lost_at)
        }
        agents = self._agents.absorb(heartbeats)
        ports = self._ports.absorb(reports, complete)
        self._resets, self._is_caught_up = resets_before, True
        LOG.info(
            "Absorbed %d hosts and %d endpoint statuses in %d ms; %d agents and %d ports to update",
            len(heartbeats),
            len(reports),
            (time.monotonic() - started) * 1000,
            agents,
            ports,
        )

    def _dispatch(self, text: str, stored: Stored | None) -> None:
        if (key := self._parse_key(text)) is None:
            return
        if key.port_id:
            if stored is None or _parsed(felix.parse_status, text, stored) is not None:
                self._ports.heard(key, is_withdrawn=stored is None)
        # A heartbeat that expires changes nothing: Neutron sees by itself that an agent is dead.
        elif stored and (heartbeat := _parsed(felix.parse_heartbeat, text, stored)):
            self._agents.heard(key.host, heartbeat)
            self._ports.heard_heartbeat(key.host, self._heartbeat_revisions.get(key.host, 0))
            self._heartbeat_revisions[key.host] = stored.revision

    def _parse_key(self, text: str) -> felix.ReportKey | None:
        """None also for a name that Neutron can't store, which would be retried for ever."""
        key = felix.parse_key(self._keyspace, text)
        if key is None or felix.is_storable(name := key.port_id or key.host):
            return key
        if name not in self._unstorable_names:
            self._unstorable_names.add(name)
            LOG.warning(
                "Ignoring Felix's reports at %r: Neutron can't store a name that is longer than "
                "255 characters, is not UTF-8, or holds NUL or a character above U+FFFF",
                text[:500],
            )
        return None


def _parsed(parse: Callable[[bytes], T | None], key: str, stored: Stored) -> T | None:
    if (parsed := parse(stored.value)) is None:
        LOG.warning("Ignoring a malformed report at %r: %r", key, stored.value[:200])
    return parsed


class AgentStatuses:
    def __init__(
        self, database: Database, neutron: NeutronApi, is_over: Callable[[], bool]
    ) -> None:
        self._database = database
        self._agent_down_time = neutron.agent_down_time
        self._queue = WorkQueue(
            "agent status",
            "the database",
            neutron.report_agent,
            Heartbeat.followed_by,
            _AGENT_THREADS,
            is_over,
        )

    def heard(self, host: str, heartbeat: Heartbeat) -> None:
        self._queue.add(host, heartbeat)

    def absorb(self, heartbeats: Mapping[str, Heartbeat]) -> int:
        """Queue those of a snapshot's heartbeats that Neutron needs. Returns how many."""
        with self._database.snapshot() as snapshot:
            stored = statuses.read_heartbeats(snapshot)
        now = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
        needed = [
            host
            for host, each in heartbeats.items()
            if each.is_news(stored.get(host), now, self._agent_down_time)
        ]
        for host in needed:
            self._queue.add(host, heartbeats[host], live=False)
        return len(needed)
