"""Make every read and write conditional on reaching the right etcd."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from networking_calico.errors import UnavailableError
from networking_calico.etcd import wire
from networking_calico.model.keys import Keyspace
from networking_calico.model.resources import Json

CONDITIONS = 2  # how many a permit adds to a transaction


class UnpairedError(UnavailableError):
    """This database may not use this etcd, or not yet."""


class Permit(NamedTuple):
    """What the pair's two keys held when this etcd was found to be the right one."""

    keyspace: Keyspace
    pair: bytes | None
    marker_revision: int
    marker_may_move: bool  # if not, a move means that another Neutron has come to life

    def wrap(self, method: str, request: Json) -> Json:
        """A range or a transaction, as a transaction with this permit's conditions."""
        pair_key, marker_key = self.keyspace.pair_key, self.keyspace.marker_key
        on_marker = wire.not_written_before if self.marker_may_move else wire.unchanged
        conditions = [
            wire.unchanged(pair_key, 0) if self.pair is None else wire.holds(pair_key, self.pair),
            on_marker(marker_key, self.marker_revision),
        ]
        body = {"success": [{"request_range": request}]} if method == "kv/range" else request
        return {
            "compare": [*conditions, *body.get("compare", ())],
            "success": body["success"],
            # etcd doesn't say which condition failed, so these let us work that out.
            "failure": [wire.get(key, 0, without_value=False) for key in (pair_key, marker_key)],
        }

    def unwrap(self, method: str, reply: Json) -> Json | None:
        """The reply to the original request. None if it was sent to a wrong etcd."""
        if reply.get("succeeded"):
            if method == "kv/range":
                return {**reply["responses"][0]["response_range"], "header": reply["header"]}
            return reply
        pair, marker = map(wire.only_value, reply["responses"])
        moved_by = (marker.revision if marker else 0) - self.marker_revision
        is_marker_right = moved_by >= 0 if self.marker_may_move else moved_by == 0
        return reply if is_marker_right and (pair and pair.value) == self.pair else None


class Gate:
    """Keeps a permit for ``seconds``. ``ask`` gets a new one, or raises ``UnpairedError``."""

    def __init__(self, ask: Callable[[], Permit], seconds: float = math.inf) -> None:
        self._ask = ask
        self._seconds = seconds
        self._latest: tuple[Permit, float] | None = None

    def permit(self) -> Permit:
        latest = self._latest
        return latest[0] if latest and time.monotonic() < latest[1] else self.renew()

    def renew(self) -> Permit:
        expires_at = time.monotonic() + self._seconds
        try:
            permit = self._ask()
        except UnpairedError:
            self._latest = None
            raise
        self._latest = permit, expires_at
        return permit

    def frozen(self) -> "Gate":
        """One that never asks again, for a child that must not use its parent's connections."""
        permit = self.permit()
        return Gate(lambda: permit)
