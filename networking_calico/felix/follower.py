"""Follow what Felix writes to etcd, and pass its heartbeats and endpoint reports on to Neutron."""

import functools
import time
from collections.abc import Callable
from typing import TypeVar

from oslo_log import log

from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Event, watch
from networking_calico.felix.agents import Agents
from networking_calico.felix.ports import NeutronApi, PortStatuses
from networking_calico.felix.work_queue import NameBatch
from networking_calico.mirror.object_type import Backends
from networking_calico.model import felix
from networking_calico.pairing.marker import Marker
from networking_calico.util.threads import Job

LOG = log.getLogger(__name__)

T = TypeVar("T")


# The longer heartbeats gather, the more of them share a request.
_TIMESTAMPS_SECONDS = 0.5
_HOST_CHECKS_SECONDS = 2


class Follower:
    """Watches Felix's keys while this server is the leader, which is until ``is_over``."""

    def __init__(
        self, backends: Backends, marker: Marker, neutron: NeutronApi, is_over: Callable[[], bool]
    ) -> None:
        self._store = backends.store
        self._keyspace = backends.keyspace
        self._marker = marker
        self._is_over = is_over
        threads = backends.settings.status_threads
        self._ports = PortStatuses(backends, marker, neutron, threads, is_over)
        self._agents = Agents(backends.database, neutron, is_over)
        self._hosts_to_check = NameBatch(self._ports.check_hosts)
        self._revision = 0  # up to which all is queued; 0 calls for a snapshot
        self._resets = 0  # as of the last snapshot
        self._unstorable_names: set[str] = set()

    def jobs(self) -> list[Job]:
        """Each has a thread, so that neither etcd nor a port's status can delay a timestamp."""
        return [
            Job("status watch", self._watch, 0.1),
            Job("record of heartbeats", self._agents.ordinary.step, _TIMESTAMPS_SECONDS, 5),
            Job("check of hosts' reports", self._hosts_to_check.step, _HOST_CHECKS_SECONDS, 5),
        ]

    def _watch(self) -> None:
        """Watch until the connection ends. After an error, this can simply be called again."""
        # Take a new snapshot after a restore of etcd: resuming the watch could miss changes.
        if not self._revision or self._has_been_reset():
            self._absorb_snapshot()
        try:
            for events in watch(self._store.client, self._keyspace.felix_prefix, self._revision):
                # Ignore deletions after a reset: etcd lost those keys, and Felix withdrew none.
                has_deletions = any(each.value is None for each in events)
                if self._is_over() or (has_deletions and self._has_been_reset()):
                    return
                # Only the last event of each key counts.
                for event in {each.key: each for each in events}.values():
                    self._dispatch(event)
                self._revision = events[-1].revision
        except RevisionGoneError as gone:
            LOG.info("%s; reading it afresh", gone)
            self._revision = 0

    def _has_been_reset(self) -> bool:
        return self._marker.compare().expected_state.resets != self._resets

    def _absorb_snapshot(self) -> None:
        started, self._revision = time.monotonic(), 0
        resets_before = self._marker.compare().expected_state.resets
        heartbeats, reports = {}, {}
        parse_status = functools.cache(felix.parse_status)
        revision = self._store.revision()
        pages = self._store.scan(self._keyspace.felix_prefix, revision)
        for text, stored in (item for page in pages for item in page.items()):
            if (key := self._parse_key(text)) is None:
                continue
            if key.port_id:
                reports[key] = _parsed(parse_status, text, stored.value)
            elif heartbeat := _parsed(felix.parse_heartbeat, text, stored.value):
                heartbeats[key.host] = heartbeat
        # Felix writes all its reports only when it starts. So after etcd has lost data, a host's
        # reports are complete only if its Felix has restarted since.
        lost_at = self._marker.compare().expected_state.lost_at
        complete = {
            host
            for host, each in heartbeats.items()
            if not lost_at or each.has_started_since(lost_at)
        }
        agents = self._agents.absorb(heartbeats)
        ports = self._ports.absorb(reports, None, complete)
        self._resets, self._revision = resets_before, revision
        LOG.info(
            "Absorbed %d hosts and %d endpoint statuses in %d ms; %d agents and %d ports to update",
            len(heartbeats),
            len(reports),
            (time.monotonic() - started) * 1000,
            agents,
            ports,
        )

    def _dispatch(self, event: Event) -> None:
        text, _, value = event
        if (key := self._parse_key(text)) is None:
            return
        if key.port_id:
            if value is None or _parsed(felix.parse_status, text, value) is not None:
                self._ports.heard(key, is_withdrawn=value is None)
        # A heartbeat that expires changes nothing: Neutron sees by itself that an agent is dead.
        elif value is not None and (heartbeat := _parsed(felix.parse_heartbeat, text, value)):
            self._agents.heard(key.host, heartbeat)
            self._hosts_to_check.add(key.host)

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


def _parsed(parse: Callable[[bytes], T | None], key: str, value: bytes) -> T | None:
    if (parsed := parse(value)) is None:
        LOG.warning("Ignoring a malformed report at %r: %r", key, value[:200])
    return parsed
