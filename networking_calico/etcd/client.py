"""Requests to an etcd cluster: failover, login, retries, and the check that it is the right one."""

import copy
import dataclasses
import functools
import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import tenacity
from oslo_log import log

from networking_calico.config.settings import EtcdSettings
from networking_calico.etcd import wire
from networking_calico.etcd.errors import (
    AuthDisabledError,
    EtcdUnavailableError,
    NotConnectedError,
    TokenError,
    WrongEtcdError,
    refusal,
    silent_watch,
)
from networking_calico.etcd.transport import Member
from networking_calico.model.keys import Keyspace
from networking_calico.model.resources import Json
from networking_calico.util.errors import StoppedError, UnavailableError

PERMIT_CONDITIONS = 2  # how many a permit adds to a transaction


LOG = log.getLogger(__name__)

T = TypeVar("T")

_GATED_METHODS = ("kv/range", "kv/txn")
_LONE_MEMBERS_SECONDS = 3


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
        self._latest: tuple[Permit, float] | None = None  # with the time of the question
        self._expired_at = -math.inf

    def permit(self) -> Permit:
        latest = self._latest
        is_good = latest and max(self._expired_at, time.monotonic() - self._seconds) < latest[1]
        return latest[0] if latest and is_good else self.renew()

    def expire(self) -> None:
        """End the permit, and any that another thread is asking for just now."""
        self._expired_at = time.monotonic()

    def renew(self) -> Permit:
        asked_at = time.monotonic()
        try:
            permit = self._ask()
        except UnpairedError:
            self._latest = None
            raise
        self._latest = permit, asked_at
        return permit


class Client:
    """Safe to share between threads.

    A request may be sent more than once, so every write must be conditional or harmless to repeat.
    Each member is tried once. If etcd has answered this client before, they are then tried again
    for ``retry_seconds``, which rides out an election.

    ``unanswered`` counts the requests whose outcome is unknown: sent, but not answered. It goes up
    even if another member then answers, because the first request may still be applied later.

    With a ``gate``, a member that is not of the paired etcd counts as unavailable. Only code that
    inspects an etcd, and changes none of Calico's resources, may do without one.
    """

    def __init__(
        self,
        settings: EtcdSettings,
        *,
        gate: Gate | None,
        retry_seconds: float = 0,
        stop: threading.Event | None = None,
    ) -> None:
        self._settings = settings
        self._retry_seconds = retry_seconds
        self._stop = stop or threading.Event()
        self._members = [Member(url, settings) for url in settings.urls]
        self._preferred = 0
        self._has_answered = False
        self._login_lock = threading.Lock()
        self._token: str | None = None  # "" when etcd wants none
        self._count_lock = threading.Lock()
        self.unanswered = 0
        self.urls = settings.urls
        self.gate = gate

    def call(self, method: str, request: Json) -> Json:
        """Call a gateway method such as ``kv/range``."""
        if self.gate is None or method not in _GATED_METHODS:
            return self._call(method, request, None)
        try:
            return self._call(method, request, self.gate.permit())
        except WrongEtcdError:
            return self._call(method, request, self.gate.renew())

    @functools.cached_property
    def for_each_member(self) -> list["Client"]:
        """Clients of one member each, with no gate and a short timeout."""
        timeout = min(self._settings.timeout, _LONE_MEMBERS_SECONDS)
        return [
            Client(
                dataclasses.replace(self._settings, urls=(url,), timeout=timeout),
                gate=None,
                stop=self._stop,
            )
            for url in self.urls
        ]

    def prefer(self, url: str) -> None:
        self._preferred = self.urls.index(url)

    def _call(self, method: str, request: Json, permit: Permit | None) -> Json:
        def send(member: Member, token: str) -> Json:
            if self.gate and method == "kv/compaction":
                self._check(member, token)
            try:
                return _send(member, token, method, request, permit)
            except (NotConnectedError, WrongEtcdError):
                raise
            except EtcdUnavailableError:
                with self._count_lock:
                    self.unanswered += 1
                raise

        try:
            return self._on_any_member(send)
        except EtcdUnavailableError as error:
            is_wrong_etcd = isinstance(error, WrongEtcdError)
            if is_wrong_etcd or not (self._retry_seconds and self._has_answered):
                raise
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(EtcdUnavailableError),
            wait=tenacity.wait_exponential(0.1, max=1),
            stop=tenacity.stop_after_delay(self._retry_seconds),
            reraise=True,
        )
        return retrying(self._on_any_member, send)

    def stream(self, method: str, request: Json) -> Iterator[Json]:
        """Yield a streaming call's results. It ends when nothing comes for a whole timeout."""
        body = wire.body_of(request)

        def send(member: Member, token: str) -> tuple[Json, Iterator[Json]]:
            # Even with no gate, so that silence on the stream can be told from an outage.
            self._check(member, token)
            results = member.stream(method, body, token)
            first = next(results, None)
            if first is None:
                raise silent_watch(member.url)
            # A bad token is refused inside the stream, under HTTP 200.
            if reason := first.get("cancel_reason"):
                refused = json.dumps({"code": 3, "message": reason}).encode()
                raise refusal(member.url, 200, refused)
            return first, results

        first, results = self._on_any_member(send)
        yield first
        yield from results

    def metrics(self) -> str:
        """The preferred member's own metrics, in Prometheus's text format."""
        return self._members[self._preferred].metrics()

    def detached(self) -> "Client":
        """A copy that shares no connection with this one, and keeps today's permit for good."""
        other = copy.copy(self)
        other._members = [Member(url, self._settings) for url in self.urls]
        if self.gate:
            permit = self.gate.permit()
            other.gate = Gate(lambda: permit)
        return other

    def _check(self, member: Member, token: str) -> None:
        """An empty transaction, to go before a request that can't carry a permit's conditions."""
        _send(member, token, "kv/txn", {"success": []}, self.gate.permit() if self.gate else None)

    def _on_any_member(self, send: Callable[[Member, str], T]) -> T:
        members, start = self._members, self._preferred
        failures, error_type = [], EtcdUnavailableError
        for index in (*range(start, len(members)), *range(start)):
            if self._stop.is_set():
                raise StoppedError
            try:
                result = self._logged_in(members[index], send)
            except EtcdUnavailableError as error:
                failures.append(str(error))
                if isinstance(error, WrongEtcdError):
                    error_type = WrongEtcdError
                continue
            if failures:
                LOG.warning("Now using etcd at %s: %s", members[index].url, "; ".join(failures))
                self._preferred = index
            self._has_answered = True
            return result
        raise error_type("; ".join(failures))

    def _logged_in(self, member: Member, send: Callable[[Member, str], T]) -> T:
        if not self._settings.username:
            return send(member, "")
        token = self._token_other_than(member, None)
        try:
            return send(member, token)
        except TokenError:
            return send(member, self._token_other_than(member, token))

    def _token_other_than(self, member: Member, expired: str | None) -> str:
        with self._login_lock:
            if self._token is None or self._token == expired:
                login = {"name": self._settings.username, "password": self._settings.password}
                try:
                    reply = member.call("auth/authenticate", json.dumps(login).encode(), "")
                    self._token = str(reply["token"])
                except AuthDisabledError:
                    self._token = ""
            return self._token


def _send(member: Member, token: str, method: str, request: Json, permit: Permit | None) -> Json:
    if permit is None:
        return member.call(method, wire.body_of(request), token)
    reply = member.call("kv/txn", wire.body_of(permit.wrap(method, request)), token)
    if (result := permit.unwrap(method, reply)) is None:
        raise WrongEtcdError(
            f"etcd at {member.url} does not hold the ID and the marker that were expected"
        )
    return result
