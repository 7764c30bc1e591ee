"""The hosts whose Felix has not restarted since etcd's history was rewound."""

import datetime
from collections.abc import Collection, Mapping

from networking_calico.db.database import Database
from networking_calico.etcd.store import Store
from networking_calico.model import felix
from networking_calico.model.felix import Heartbeat
from networking_calico.model.keys import Keyspace
from networking_calico.recovery.marker import State
from networking_calico.sources import statuses

# Longer than Felix's lease, so a host that had been silent for this long was really down.
_SILENT_SECONDS = 120


def find(database: Database, store: Store, keyspace: Keyspace, state: State) -> set[str]:
    if not state.rewound_at:
        return set()
    with database.snapshot() as snapshot:
        last_heard = statuses.read_heartbeats(snapshot)
    return among(last_heard, read_heartbeats(store, keyspace, last_heard), state)


def among(
    last_heard: Mapping[str, datetime.datetime], heartbeats: Mapping[str, Heartbeat], state: State
) -> set[str]:
    """A host counts as deaf until a heartbeat shows that its Felix started after the rewind."""
    if not state.rewound_at:
        return set()
    since = state.trusted_at - _SILENT_SECONDS
    ran_before = {host for host, time in last_heard.items() if felix.as_epoch(time) >= since}
    return ran_before - {
        host for host, each in heartbeats.items() if each.has_started_since(state.rewound_at)
    }


def read_heartbeats(
    store: Store, keyspace: Keyspace, hosts: Collection[str]
) -> dict[str, Heartbeat]:
    keys = {felix.heartbeat_key(keyspace, host): host for host in hosts}
    parsed = {keys[key]: felix.parse_heartbeat(each.value) for key, each in store.get(keys).items()}
    return {host: heartbeat for host, heartbeat in parsed.items() if heartbeat}
