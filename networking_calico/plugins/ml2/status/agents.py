"""Felix's heartbeats as Neutron's agent reports. They need no message bus."""

import datetime
from collections.abc import Callable, Mapping

from neutron_lib import constants, context
from neutron_lib.plugins import directory
from oslo_config import cfg

from networking_calico.model import felix
from networking_calico.model.felix import Heartbeat
from networking_calico.plugins.ml2.status.queue import WorkQueue
from networking_calico.sources import statuses
from networking_calico.sources.database import Database

_THREADS = 2


class AgentStatuses:
    def __init__(self, database: Database, is_over: Callable[[], bool]) -> None:
        self._database = database
        self._queue = WorkQueue(
            "agent status", "the database", _report, Heartbeat.followed_by, _THREADS, is_over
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
            if each.is_news(stored.get(host), now, cfg.CONF.agent_down_time)
        ]
        for host in needed:
            self._queue.add(host, heartbeats[host], live=False)
        return len(needed)


def _report(host: str, heartbeat: Heartbeat) -> None:
    report = {
        "agent_type": felix.AGENT_TYPE,
        "binary": "calico-felix",
        "host": host,
        "topic": constants.L2_AGENT_TOPIC,
        "configurations": {},
        "start_flag": heartbeat.is_first,
    }
    directory.get_plugin().create_or_update_agent(context.get_admin_context(), report)
