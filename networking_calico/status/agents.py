"""Felix's heartbeats as Neutron's agent reports. They need no message bus."""

import datetime
from collections.abc import Callable, Mapping

from networking_calico.db.database import Database
from networking_calico.model.felix import Heartbeat
from networking_calico.sources import statuses
from networking_calico.status.neutron_api import NeutronApi
from networking_calico.status.work_queue import WorkQueue

_THREADS = 2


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
            _THREADS,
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
