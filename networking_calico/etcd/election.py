"""One leader for a region, through a key on a lease. Calico's own driver shares the format."""

import contextlib
import threading
import time
from collections.abc import Callable

from oslo_log import log

from networking_calico.etcd import wire
from networking_calico.etcd.client import Client
from networking_calico.etcd.errors import FullError, LeaseGoneError
from networking_calico.model.resources import Json

LOG = log.getLogger(__name__)

ELECTION_STEP_SECONDS = 0.5
LEASE_SECONDS = 15
# Calico's own driver wants to see the key written at least every 10 s.
_RENEW_SECONDS = 3
# A term ends this long before its lease could, which leaves time for a write under way.
_MARGIN_SECONDS = 3


def grant_lease(client: Client, seconds: int) -> int:
    return int(client.call("lease/grant", {"TTL": seconds})["ID"])


def keep_alive(client: Client, lease: int) -> bool:
    """False when the lease is gone, which etcd says by leaving out the TTL."""
    return int(client.call("lease/keepalive", {"ID": lease}).get("TTL", 0)) > 0


def granted_seconds(client: Client, lease: int) -> int:
    return int(client.call("lease/timetolive", {"ID": lease}).get("grantedTTL", 0))


def revoke_lease(client: Client, lease: int) -> None:
    """This also deletes the keys that are on the lease."""
    with contextlib.suppress(LeaseGoneError):
        client.call("lease/revoke", {"ID": lease})


class Term:
    """One spell as leader. It ends by the clock unless it is extended, and never comes back."""

    def __init__(self, until: float, clock: Callable[[], float]) -> None:
        self._until = until
        self._clock = clock
        self._ended = threading.Event()

    def is_over(self) -> bool:
        if self._clock() >= self._until:
            self._ended.set()
        return self._ended.is_set()

    def extend(self, until: float) -> None:
        if not self.is_over():
            self._until = until

    def end(self) -> None:
        self._ended.set()

    def wait(self, seconds: float) -> bool:
        """Sleep, for less if the term is ended. Returns whether it is over."""
        self._ended.wait(seconds)
        return self.is_over()


class Election:
    """One candidate. Call ``step`` every half second, whether or not the last call raised."""

    def __init__(
        self, client: Client, key: str, name: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client = client
        self._key = key
        self._name = name
        self._clock = clock
        self._lease = 0
        self._renewed_at = 0.0
        self._term: Term | None = None

    def step(self) -> Term | None:
        """Stand for election, or hold on to the lead. Returns a term that has just begun."""
        if self._term and self._term.is_over():
            self._step_down("its lease could not be renewed in time")
        if self._term and not self._hold(self._term):
            self._step_down("its key or its lease was taken away")
        if self._term:
            return None
        self._release()
        return self._campaign()

    def resign(self, reason: str = "it is stopping", level: int = log.INFO) -> None:
        if self._term:
            self._step_down(reason, level)
        self._release()

    def wait_for_database(self, waiting_key: str) -> None:
        """Resign, so that a server whose database answers can lead. Call it in place of ``step``.

        One that has stood before goes on writing ``waiting_key``. Without that sign of life, a
        Neutron on a copy would take its database for a restore, and this etcd for free.
        """
        self.resign("its database takes no writes", log.WARNING)
        if self._renewed_at and self._clock() - self._renewed_at >= _RENEW_SECONDS:
            self._client.call("kv/txn", {"success": [wire.put(waiting_key, self._name.encode())]})
            self._renewed_at = self._clock()

    def _campaign(self) -> Term | None:
        is_taken = self._client.call("kv/range", {"key": wire.pack(self._key)}).get("kvs")
        self._renewed_at = asked_at = self._clock()
        if is_taken:
            return None
        self._lease = grant_lease(self._client, LEASE_SECONDS)
        if not self._if(wire.unchanged(self._key, 0), self._put()):
            return None
        LOG.info("%s is now the leader", self._name)
        self._term = Term(_end_of_term(asked_at), self._clock)
        return self._term

    def _hold(self, term: Term) -> bool:
        # Test ownership by lease, not by revision. That works even after a write has timed out.
        is_ours = wire.on_lease(self._key, self._lease)
        asked_at = self._clock()
        if asked_at - self._renewed_at < _RENEW_SECONDS:
            return self._if(is_ours)
        # In this order, because etcd renews a lease even for a user that it has locked out.
        if not self._if(is_ours) or not keep_alive(self._client, self._lease):
            return False
        # Extend the term first. A full etcd refuses the write, but needs a leader to compact it.
        self._renewed_at = asked_at
        term.extend(_end_of_term(asked_at))
        try:
            return self._if(is_ours, self._put())
        except LeaseGoneError:
            return False
        except FullError:
            return True

    def _step_down(self, reason: str, level: int = log.WARNING) -> None:
        LOG.log(level, "%s is no longer the leader: %s", self._name, reason)
        if self._term:
            self._term.end()
        self._term = None

    def _release(self) -> None:
        """Revoking the lease deletes the key if, and only if, it is still ours."""
        if self._lease:
            revoke_lease(self._client, self._lease)
            self._lease = 0

    def _put(self) -> Json:
        return wire.put(self._key, self._name.encode(), self._lease)

    def _if(self, condition: Json, *writes: Json) -> bool:
        reply = self._client.call("kv/txn", {"compare": [condition], "success": writes})
        return bool(reply.get("succeeded"))


def _end_of_term(renewed_at: float) -> float:
    return renewed_at + LEASE_SECONDS - _MARGIN_SECONDS
