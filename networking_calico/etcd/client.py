"""Requests to an etcd cluster: failover, login and retries."""

import dataclasses
import functools
import json
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

import tenacity
from oslo_log import log

from networking_calico.config import EtcdSettings
from networking_calico.errors import StoppedError
from networking_calico.etcd import refusals
from networking_calico.etcd.gate import Gate, Permit
from networking_calico.etcd.member import Member
from networking_calico.model.resources import Json

LOG = log.getLogger(__name__)

T = TypeVar("T")

_GATED_METHODS = ("kv/range", "kv/txn")
_LONE_MEMBERS_SECONDS = 3


class Client:
    """Safe to share between threads, and across a fork only just after ``disconnect``.

    A request may be sent more than once, so every write must be conditional or harmless to repeat.
    Each member is tried once. If etcd has answered this client before, they are then tried again
    for ``patience`` seconds, which rides out an election.

    ``unanswered`` counts the requests whose outcome is unknown: sent, but not answered. It goes up
    even if another member then answers, because the first request may still be applied later.

    With a ``gate``, a member that is not of the paired etcd counts as unavailable.
    """

    def __init__(
        self, settings: EtcdSettings, patience: float = 0, stop: threading.Event | None = None
    ) -> None:
        self._settings = settings
        self._patience = patience
        self._stop = stop or threading.Event()
        self._members = [Member(url, settings) for url in settings.urls]
        self._preferred = 0
        self._has_answered = False
        self._login_lock = threading.Lock()
        self._token: str | None = None  # "" when etcd wants none
        self._count_lock = threading.Lock()
        self.unanswered = 0
        self.urls = settings.urls
        self.gate: Gate | None = None

    def call(self, method: str, request: Json) -> Json:
        """Call a gateway method such as ``kv/range``."""
        if self.gate is None or method not in _GATED_METHODS:
            return self._call(method, request, None)
        try:
            return self._call(method, request, self.gate.permit())
        except refusals.WrongEtcdError:
            return self._call(method, request, self.gate.renew())

    @functools.cached_property
    def for_each_member(self) -> list["Client"]:
        """Clients of one member each, with no gate and little patience."""
        timeout = min(self._settings.timeout, _LONE_MEMBERS_SECONDS)
        return [
            Client(dataclasses.replace(self._settings, urls=(url,), timeout=timeout), 0, self._stop)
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
            except (refusals.NotConnectedError, refusals.WrongEtcdError):
                raise
            except refusals.EtcdUnavailableError:
                with self._count_lock:
                    self.unanswered += 1
                raise

        try:
            return self._on_any_member(send)
        except refusals.EtcdUnavailableError as error:
            is_wrong_etcd = isinstance(error, refusals.WrongEtcdError)
            if is_wrong_etcd or not (self._patience and self._has_answered):
                raise
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(refusals.EtcdUnavailableError),
            wait=tenacity.wait_exponential(0.1, max=1),
            stop=tenacity.stop_after_delay(self._patience),
            reraise=True,
        )
        return retrying(self._on_any_member, send)

    def stream(self, method: str, request: Json) -> Iterator[Json]:
        """Yield a streaming call's results. It ends when nothing comes for a whole timeout."""
        body = json.dumps(request).encode()

        def send(member: Member, token: str) -> tuple[Json, Iterator[Json]]:
            # Even with no gate, so that silence on the stream can be told from an outage.
            self._check(member, token)
            results = member.stream(method, body, token)
            first = next(results, None)
            if first is None:
                raise refusals.silent_watch(member.url)
            # A bad token is refused inside the stream, under HTTP 200.
            if reason := first.get("cancel_reason"):
                refused = json.dumps({"code": 3, "message": reason}).encode()
                raise refusals.refusal(member.url, 200, refused)
            return first, results

        first, results = self._on_any_member(send)
        yield first
        yield from results

    def metrics(self) -> str:
        """The preferred member's own metrics, in Prometheus's text format."""
        return self._members[self._preferred].metrics()

    def disconnect(self) -> None:
        """Close the idle connections. The next call makes a new one, and needs no new login."""
        for member in self._members:
            member.disconnect()

    def _check(self, member: Member, token: str) -> None:
        """An empty transaction, to go before a request that can't carry a permit's conditions."""
        _send(member, token, "kv/txn", {"success": []}, self.gate.permit() if self.gate else None)

    def _on_any_member(self, send: Callable[[Member, str], T]) -> T:
        members, start = self._members, self._preferred
        failures, error_type = [], refusals.EtcdUnavailableError
        for index in (*range(start, len(members)), *range(start)):
            if self._stop.is_set():
                raise StoppedError
            try:
                result = self._logged_in(members[index], send)
            except refusals.EtcdUnavailableError as error:
                failures.append(str(error))
                if isinstance(error, refusals.WrongEtcdError):
                    error_type = refusals.WrongEtcdError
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
        except refusals.TokenError:
            return send(member, self._token_other_than(member, token))

    def _token_other_than(self, member: Member, expired: str | None) -> str:
        with self._login_lock:
            if self._token is None or self._token == expired:
                login = {"name": self._settings.username, "password": self._settings.password}
                try:
                    reply = member.call("auth/authenticate", json.dumps(login).encode(), "")
                    self._token = str(reply["token"])
                except refusals.AuthDisabledError:
                    self._token = ""
            return self._token


def _send(member: Member, token: str, method: str, request: Json, permit: Permit | None) -> Json:
    if permit is None:
        return member.call(method, json.dumps(request).encode(), token)
    reply = member.call("kv/txn", json.dumps(permit.wrap(method, request)).encode(), token)
    if (result := permit.unwrap(method, reply)) is None:
        raise refusals.WrongEtcdError(
            f"etcd at {member.url} does not hold the ID and the marker that were expected"
        )
    return result
