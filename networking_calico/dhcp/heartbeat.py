"""Say in etcd that this host's agent is alive. It is the agent's only write."""

import json
from importlib import metadata

from networking_calico.etcd import wire
from networking_calico.etcd.client import Client
from networking_calico.etcd.election import grant_lease, keep_alive, revoke_lease

# As for Felix's.
HEARTBEAT_SECONDS = 30
_LEASE_SECONDS = 90


class AgentHeartbeat:
    """A key on a lease. It is written only when it is missing, so it adds nothing to history."""

    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self._key = key
        self._value = json.dumps({"version": metadata.version("networking-calico")}).encode()
        self._lease = 0

    def beat(self) -> None:
        if not (self._lease and keep_alive(self._client, self._lease)):
            self._lease = grant_lease(self._client, _LEASE_SECONDS)
        put = wire.put(self._key, self._value, self._lease)
        is_there = wire.on_lease(self._key, self._lease)
        self._client.call("kv/txn", {"compare": [is_there], "failure": [put]})

    def end(self) -> None:
        if self._lease:
            revoke_lease(self._client, self._lease)
