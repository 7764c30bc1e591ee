"""A worker's watch on the pair: advance the marker, and log each reset until it is dealt with.

After etcd's history is rewound, a Felix that keeps running waits for revisions that it has seen
already, and so misses changes. Such a Felix is called *deaf*, and only a restart cures it.
"""

import datetime
from collections.abc import Collection, Mapping

from oslo_log import log

from networking_calico.db.database import Database
from networking_calico.etcd.store import Store
from networking_calico.mirror.object_type import Backends
from networking_calico.model import felix
from networking_calico.model.felix import Heartbeat
from networking_calico.model.keys import Keyspace
from networking_calico.pairing.marker import ADVANCE_SECONDS, Marker
from networking_calico.pairing.state import RECOVERY_LEASE_SECONDS, DatabaseState, Side
from networking_calico.pairing.verdicts import (
    Needs,
    Verdict,
    describe_unrepaired,
    not_restarted,
    restart_felix,
)
from networking_calico.sources import statuses
from networking_calico.util.threads import Throttle

LOG = log.getLogger(__name__)

# Before asking for an operator, give a server with ``recovery_resync = always`` time to begin.
_LEASE_WAIT_SECONDS = 6
# How often to look for a deaf Felix that was cut off during the last rewind.
_LATE_HOSTS_SECONDS = 30


# Longer than Felix's lease, so a host that had been silent for this long was really down.
_SILENT_SECONDS = 120


class Monitor:
    """Checks and advances the marker. Every server runs one, so it works with no leader."""

    def __init__(self, marker: Marker, backends: Backends) -> None:
        self._marker = marker
        self._backends = backends
        self._reminders = Throttle()
        self._late_hosts = Throttle(_LATE_HOSTS_SECONDS)
        self._deaf: set[str] = set()
        # False until the first check: a restored database's rows must be marked first.
        self.may_write = False

    def step(self) -> None:
        comparison = self._marker.check()
        verdict, state = comparison.verdict, comparison.state
        self.may_write = comparison.ruling.driver_writes
        if verdict is not Verdict.IN_STEP:
            self._marker.row.note_worker_is_up()
        else:
            self._marker.visits.save()
            if abs(state.now - state.advanced_at) >= ADVANCE_SECONDS:  # The clock may step back.
                self._marker.advance(as_worker=True)

        if not self.may_write:
            is_decided = comparison.ruling.command_needs is not Needs.TIME
            if is_decided and self._reminders.is_due(verdict, state.pair_id):
                LOG.error("Calico driver writes nothing: %s", comparison.refusal)
            return
        if self._needs_an_operator(state) and self._reminders.is_due("unrepaired", state.resets):
            LOG.error("%s. %s", *describe_unrepaired(state))
        if state.rewound_at or self._late_hosts.is_due():
            self._follow_restarts(state)

    def _needs_an_operator(self, state: DatabaseState) -> bool:
        if state.unrepaired is not Side.ETCD:
            return state.unrepaired is Side.DATABASE
        is_leased = 0 <= state.claimed_until - state.now <= RECOVERY_LEASE_SECONDS
        return not is_leased and abs(state.now - state.noticed_at) >= _LEASE_WAIT_SECONDS

    def _follow_restarts(self, state: DatabaseState) -> None:
        backends = self._backends
        deaf = find_deaf_hosts(backends.database, backends.store, backends.keyspace, state)
        is_late_news = not state.rewound_at and deaf > self._deaf
        is_due = (state.rewound_at or deaf) and self._reminders.is_due(
            "rewound", state.latest_rewind
        )
        if is_due or is_late_news:
            LOG.error(restart_felix(state, deaf))
        elif deaf and deaf < self._deaf:
            LOG.warning("Of the hosts that must restart Felix, %s", not_restarted(deaf))
        if state.rewound_at and not deaf:
            self._marker.row.note_felix_restarted(state)
        if self._deaf and not deaf:
            LOG.warning("Every Felix has restarted since etcd's history was rewound")
        self._deaf = deaf


def find_deaf_hosts(
    database: Database, store: Store, keyspace: Keyspace, state: DatabaseState
) -> set[str]:
    if not state.latest_rewind:
        return set()
    with database.snapshot() as snapshot:
        last_heard = statuses.read_heartbeats(snapshot)
    return deaf_hosts_among(last_heard, read_heartbeats(store, keyspace, last_heard), state)


def deaf_hosts_among(
    last_heard: Mapping[str, datetime.datetime],
    heartbeats: Mapping[str, Heartbeat],
    state: DatabaseState,
) -> set[str]:
    """The hosts whose Felix has not restarted since the last rewind.

    A heartbeat shows when its Felix started. Until the rewind has been dealt with, a silent host
    counts too if it was alive at the time.
    """
    rewind = state.latest_rewind
    heard = {host for host, each in heartbeats.items() if each.has_run_since_before(rewind)}
    if not state.rewound_at:
        return heard if rewind else set()
    since = state.trusted_at - _SILENT_SECONDS
    ran_before = {host for host, time in last_heard.items() if felix.as_epoch(time) >= since}
    restarted = {host for host, each in heartbeats.items() if each.has_started_since(rewind)}
    return heard | (ran_before - restarted)


def hosts_with_dhcp_agent(store: Store, keyspace: Keyspace, hosts: Collection[str]) -> set[str]:
    """Those on which our own agent is alive. Calico's sends no heartbeat."""
    keys = {felix.dhcp_heartbeat_key(keyspace, host): host for host in hosts}
    return {keys[key] for key in store.get(keys)}


def read_heartbeats(
    store: Store, keyspace: Keyspace, hosts: Collection[str]
) -> dict[str, Heartbeat]:
    keys = {felix.heartbeat_key(keyspace, host): host for host in hosts}
    parsed = {keys[key]: felix.parse_heartbeat(each.value) for key, each in store.get(keys).items()}
    return {host: heartbeat for host, heartbeat in parsed.items() if heartbeat}
