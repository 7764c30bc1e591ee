"""Requests to an etcd cluster: failover, login and retries."""

import json
import logging
import ssl
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tenacity
import urllib3

from networking_calico.config import EtcdSettings
from networking_calico.errors import StoppedError
from networking_calico.etcd import errors
from networking_calico.etcd.tls import tls_context
from networking_calico.model.resources import Json

LOG = logging.getLogger(__name__)

T = TypeVar("T")

_CONNECT_SECONDS = 3
_CONNECTIONS_KEPT = 16
_TRANSPORT_ERRORS = (urllib3.exceptions.HTTPError, OSError)


class Client:
    """Safe to share between threads, but not across a fork: replies would get mixed up.

    A request may be sent more than once, so every write must be conditional or harmless to repeat.
    Each member is tried once. If etcd has answered this client before, they are then tried again
    for ``patience`` seconds, which rides out an election.
    """

    def __init__(
        self, settings: EtcdSettings, patience: float = 0, stop: threading.Event | None = None
    ) -> None:
        self._settings = settings
        self._patience = patience
        self._stop = stop or threading.Event()
        # urllib3 reads no proxy or CA variable.
        self._http = urllib3.PoolManager(
            ssl_context=tls_context(settings), maxsize=_CONNECTIONS_KEPT, retries=False
        )
        self._preferred = 0
        self._has_answered = False
        self._login_lock = threading.Lock()
        self._token: str | None = None  # "" when etcd wants none

    def call(self, method: str, request: Json) -> Json:
        """Call a gateway method such as ``kv/range``."""
        body = json.dumps(request).encode()

        def send(url: str, token: str) -> Json:
            return _parse(url, self._post(url, method, body, token).data)

        try:
            return self._on_any_member(send)
        except errors.EtcdUnavailableError:
            if not (self._patience and self._has_answered):
                raise
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(errors.EtcdUnavailableError),
            wait=tenacity.wait_exponential(0.1, max=1),
            stop=tenacity.stop_after_delay(self._patience),
            reraise=True,
        )
        return retrying(self._on_any_member, send)

    def stream(self, method: str, request: Json) -> Iterator[Json]:
        """Yield a streaming call's results. It ends when nothing comes for a whole timeout."""
        body = json.dumps(request).encode()

        def send(url: str, token: str) -> tuple[Json, Iterator[Json]]:
            results = _results(url, self._post(url, method, body, token, preload_content=False))
            first = next(results, None)
            if first is None:
                raise errors.EtcdUnavailableError(f"etcd at {url} did not answer")
            # A bad token is refused inside the stream, under HTTP 200.
            if reason := first.get("cancel_reason"):
                raise errors.refusal(url, 200, json.dumps({"code": 3, "message": reason}).encode())
            return first, results

        first, results = self._on_any_member(send)
        yield first
        yield from results

    def _on_any_member(self, send: Callable[[str, str], T]) -> T:
        urls, start = self._settings.urls, self._preferred
        failures = []
        for index in (*range(start, len(urls)), *range(start)):
            if self._stop.is_set():
                raise StoppedError
            try:
                result = self._logged_in(urls[index], send)
            except errors.EtcdUnavailableError as error:
                failures.append(str(error))
                continue
            if failures:
                LOG.warning("Now using etcd at %s: %s", urls[index], "; ".join(failures))
                self._preferred = index
            self._has_answered = True
            return result
        raise errors.EtcdUnavailableError("; ".join(failures))

    def _logged_in(self, url: str, send: Callable[[str, str], T]) -> T:
        if not self._settings.username:
            return send(url, "")
        token = self._token_other_than(url, None)
        try:
            return send(url, token)
        except errors.TokenError:
            return send(url, self._token_other_than(url, token))

    def _token_other_than(self, url: str, expired: str | None) -> str:
        with self._login_lock:
            if self._token is None or self._token == expired:
                login = {"name": self._settings.username, "password": self._settings.password}
                try:
                    reply = self._post(url, "auth/authenticate", json.dumps(login).encode(), "")
                    self._token = str(_parse(url, reply.data)["token"])
                except errors.AuthDisabledError:
                    self._token = ""
            return self._token

    def _post(self, url: str, method: str, body: bytes, token: str, **options: bool) -> Any:
        # With this header a member that has lost its leader refuses at once, rather than hang.
        headers = {"Content-Type": "application/json", "Grpc-Metadata-hasleader": "true"}
        if token:
            headers["Authorization"] = token
        seconds = self._settings.timeout
        try:
            reply = self._http.urlopen(
                "POST",
                f"{url}/v3/{method}",
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(connect=min(seconds, _CONNECT_SECONDS), read=seconds),
                redirect=False,
                **options,
            )
            if reply.status != 200:
                raise errors.refusal(url, reply.status, reply.data)
        except _TRANSPORT_ERRORS as error:
            raise _unreachable(url, error) from None
        return reply


def _parse(url: str, data: bytes) -> Json:
    """Every real result has a header. Without one, a stranger's reply could pass for "no keys"."""
    try:
        reply = json.loads(data)
    except ValueError:
        reply = None
    result = reply.get("result", reply) if isinstance(reply, dict) else None
    if not isinstance(result, dict) or "header" not in result:
        raise errors.refusal(url, 200, data)
    return result


def _results(url: str, reply: Any) -> Iterator[Json]:
    """One result per line, however the lines are cut into chunks."""
    pieces: list[bytes] = []
    try:
        for chunk in reply.stream(None):
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, pieces = b"".join([*pieces, end]), []
                if line.strip():
                    yield _parse(url, line)
            pieces.append(rest)
        # An error ends the stream with no newline.
        if last := b"".join(pieces).strip():
            yield _parse(url, last)
    except urllib3.exceptions.ReadTimeoutError:
        return
    except _TRANSPORT_ERRORS as error:
        raise _unreachable(url, error) from None
    finally:
        reply.close()


def _unreachable(url: str, error: BaseException) -> errors.EtcdUnavailableError:
    cause = error
    while cause.__cause__ or cause.__context__:
        cause = cause.__cause__ or cause.__context__ or cause
        if isinstance(cause, OSError):
            break
    if isinstance(cause, ssl.SSLCertVerificationError):
        reason = f"its certificate is not trusted ({cause.verify_message})"
        cure = "check [calico] etcd_ca_cert_file, and that the certificate names this host"
    elif isinstance(cause, ssl.SSLError):
        reason = f"TLS failed ({cause.reason})"
        cure = "check [calico] etcd_scheme, etcd_cert_file and etcd_key_file"
    else:
        reason = getattr(cause, "strerror", None) or str(cause)
        cure = "check that it is running, and its address and scheme in [calico]"
    return errors.EtcdUnavailableError(f"can't reach etcd at {url}: {reason}; {cure}")
