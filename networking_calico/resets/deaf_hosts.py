"""The hosts whose Felix has not restarted since etcd's history was rewound."""

from networking_calico.etcd.store import Store
from networking_calico.model import felix
from networking_calico.model.keys import Keyspace
from networking_calico.resets.marker import State
from networking_calico.sources import statuses
from networking_calico.sources.database import Database

# Longer than Felix's lease, so a host that had been silent for this long was really down.
_SILENT_SECONDS = 120


def deaf_hosts(database: Database, store: Store, keyspace: Keyspace, state: State) -> set[str]:
    """A host counts as deaf until a heartbeat shows that its Felix started after the rewind."""
    with database.snapshot() as snapshot:
        last_heard = statuses.read_heartbeats(snapshot)
    since = state.trusted_at - _SILENT_SECONDS
    hosts = {host for host, time in last_heard.items() if felix.as_epoch(time) >= since}
    keys = {felix.heartbeat_key(keyspace, host): host for host in hosts}
    for key, stored in store.get(keys).items():
        heartbeat = felix.parse_heartbeat(stored.value)
        if heartbeat and heartbeat.has_started_since(state.rewound_at):
            hosts.remove(keys[key])
    return hosts
