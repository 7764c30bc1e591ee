"""Felix's heartbeats as the liveness of Neutron's agents.

An ordinary heartbeat only moves a timestamp, so many share one statement. A new, restarted or
revived agent goes through Neutron, which has more to do for it.
"""

import datetime
import operator
import time
from collections.abc import Callable, Collection, Mapping

import sqlalchemy as sa

from networking_calico.db.database import Database, in_lists
from networking_calico.felix.ports import NeutronApi
from networking_calico.felix.work_queue import NameBatch, WorkQueue
from networking_calico.model import felix
from networking_calico.model.felix import Heartbeat
from networking_calico.sources import schema as s
from networking_calico.sources import statuses

_THREADS = 2

_TOUCH = (
    s.agents.update()
    .where(s.is_felix, s.agents.c.host.in_(sa.bindparam("hosts", expanding=True)))
    .values(heartbeat_timestamp=sa.bindparam("now", type_=sa.DateTime))
)


class Agents:
    """``heard`` never waits for a server. ``ordinary.step`` must be called again and again."""

    def __init__(
        self, database: Database, neutron: NeutronApi, is_over: Callable[[], bool]
    ) -> None:
        self._database = database
        self._down_time = neutron.agent_down_time
        self.ordinary = NameBatch(self._touch)
        # The value is whether Felix has restarted.
        self._for_neutron: WorkQueue[bool] = WorkQueue(
            "agent status", "the database", neutron.report_agent, operator.or_, _THREADS, is_over
        )

    def heard(self, host: str, heartbeat: Heartbeat) -> None:
        if heartbeat.is_first:
            self._for_neutron.add(host, True)
        else:
            self.ordinary.add(host)

    def absorb(self, heartbeats: Mapping[str, Heartbeat]) -> int:
        """Pass on those of a snapshot's heartbeats that Neutron needs. Returns how many."""
        with self._database.snapshot() as snapshot:
            stored = statuses.read_heartbeats(snapshot)
        now, count = _now(), 0
        for host, heartbeat in heartbeats.items():
            if heartbeat.is_news(stored.get(host), now, self._down_time):
                self.heard(host, heartbeat)
                count += 1
        return count

    def _touch(self, hosts: Collection[str]) -> None:
        with self._database.snapshot() as snapshot:
            stored = statuses.read_heartbeats(snapshot, hosts)
        now = time.time()
        alive = {
            host
            for host, heard_at in stored.items()
            if not felix.is_dead_to_neutron(heard_at, self._down_time, now)
        }
        for some in in_lists(alive):
            with self._database.autocommit() as connection:
                connection.execute(_TOUCH, {"hosts": some, "now": _now()})
        for host in hosts:
            if host not in alive:
                self._for_neutron.add(host, False)


def _now() -> datetime.datetime:
    """As Neutron stores it: in UTC, with no time zone."""
    return datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
