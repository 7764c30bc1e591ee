"""Say in etcd that this host's agent is alive. It is the agent's only write."""

import contextlib
import json
from importlib import metadata

from networking_calico.etcd import wire
from networking_calico.etcd.client import Client
from networking_calico.etcd.election import grant_lease, keep_alive, revoke_lease
from networking_calico.etcd.errors import LeaseGoneError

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
        if self._lease:
            with contextlib.suppress(LeaseGoneError):
                # In this order, because etcd renews a lease even for a user that it has locked out.
                self._put_if_missing()
                if keep_alive(self._client, self._lease):
                    return
        self._lease = grant_lease(self._client, _LEASE_SECONDS)
        self._put_if_missing()

    def _put_if_missing(self) -> None:
        put = wire.put(self._key, self._value, self._lease)
        is_there = wire.on_lease(self._key, self._lease)
        self._client.call("kv/txn", {"compare": [is_there], "failure": [put]})

    def end(self) -> None:
        if self._lease:
            revoke_lease(self._client, self._lease)
