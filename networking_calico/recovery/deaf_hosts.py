"""The hosts whose Felix has not restarted since etcd's history was rewound."""

import datetime
from collections.abc import Collection, Mapping

from networking_calico.db.database import Database
from networking_calico.etcd.store import Store
from networking_calico.model import felix
from networking_calico.model.felix import Heartbeat
from networking_calico.model.keys import Keyspace
from networking_calico.recovery.marker_row import State
from networking_calico.sources import statuses

# Longer than Felix's lease, so a host that had been silent for this long was really down.
_SILENT_SECONDS = 120


def find(database: Database, store: Store, keyspace: Keyspace, state: State) -> set[str]:
    if not state.latest_rewind:
        return set()
    with database.snapshot() as snapshot:
        last_heard = statuses.read_heartbeats(snapshot)
    return among(last_heard, read_heartbeats(store, keyspace, last_heard), state)


def among(
    last_heard: Mapping[str, datetime.datetime], heartbeats: Mapping[str, Heartbeat], state: State
) -> set[str]:
    """A Felix that started before the rewind is deaf, however much later it is heard from.

    One that was alive at the time also counts while it is silent.
    """
    rewind = state.latest_rewind
    heard = {host for host, each in heartbeats.items() if each.has_run_since_before(rewind)}
    if not state.rewound_at:
        return heard if rewind else set()
    since = state.trusted_at - _SILENT_SECONDS
    ran_before = {host for host, time in last_heard.items() if felix.as_epoch(time) >= since}
    restarted = {host for host, each in heartbeats.items() if each.has_started_since(rewind)}
    return heard | (ran_before - restarted)


def read_heartbeats(
    store: Store, keyspace: Keyspace, hosts: Collection[str]
) -> dict[str, Heartbeat]:
    keys = {felix.heartbeat_key(keyspace, host): host for host in hosts}
    parsed = {keys[key]: felix.parse_heartbeat(each.value) for key, each in store.get(keys).items()}
    return {host: heartbeat for host, heartbeat in parsed.items() if heartbeat}
