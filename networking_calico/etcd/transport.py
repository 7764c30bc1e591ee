"""Requests to one member of an etcd cluster, through etcd3gw, with TLS if it is configured."""

import json
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import etcd3gw
import requests
import requests.adapters
import urllib3
from etcd3gw.exceptions import Etcd3Exception
from oslo_log import log

from networking_calico.config.settings import EtcdSettings
from networking_calico.etcd.errors import EtcdUnavailableError, NotConnectedError, refusal
from networking_calico.model.resources import Json
from networking_calico.util.errors import InputError

_CONNECT_SECONDS = 3
_CONNECTIONS_KEPT = 16
# requests' exceptions are OSErrors.
_TRANSPORT_ERRORS = (Etcd3Exception, urllib3.exceptions.HTTPError, OSError)


LOG = log.getLogger(__name__)


class Member:
    """Takes the gateway's own JSON, and raises only the errors of ``errors.py``.

    etcd3gw's helpers are not used: its ranges changed meaning between releases, and its watch can
    die silently.
    """

    def __init__(self, url: str, settings: EtcdSettings) -> None:
        self.url = url
        parts = urlsplit(url)
        self._timeout = (min(settings.timeout, _CONNECT_SECONDS), settings.timeout)
        self._gateway = etcd3gw.Etcd3Client(
            host=parts.hostname or "",
            port=parts.port or 0,
            protocol=parts.scheme,
            timeout=self._timeout,  # type: ignore[arg-type]  # It goes on to requests.
            api_path="/v3/",
        )
        session = self._gateway.session
        session.trust_env = False  # No proxy, CA or login comes from the environment.
        session.headers.clear()
        session.headers["Content-Type"] = "application/json"
        # With this header a member that has lost its leader refuses at once, rather than hang.
        session.headers["Grpc-Metadata-hasleader"] = "true"
        session.hooks["response"].append(self._receive)
        if parts.scheme == "https":
            session.mount("https://", TlsAdapter(settings, _CONNECTIONS_KEPT))
        else:
            session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS_KEPT))

    def call(self, method: str, body: bytes, token: str) -> Json:
        try:
            reply = self._gateway.post(
                self._gateway.get_url(method), data=body, headers=_login_header(token)
            )
        except requests.JSONDecodeError as error:
            raise refusal(self.url, 200, error.doc.encode()) from None
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from None
        # etcd 3.4 sends this one reply without a header.
        if method == "maintenance/alarm" and isinstance(reply, dict):
            return reply
        return self._result_of(reply)

    def stream(self, method: str, body: bytes, token: str) -> Iterator[Json]:
        """Yield a streaming call's results. It ends when nothing comes for a whole timeout."""
        try:
            response = self._gateway.session.post(
                self._gateway.get_url(method),
                data=body,
                headers=_login_header(token),
                timeout=self._timeout,
                stream=True,
            )
        except requests.exceptions.ReadTimeout:
            # A proxy that buffers a stream may hold back its headers too.
            return
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from None
        with response:
            try:
                for line in _lines(response):
                    yield self._result_of_line(line)
            except _TRANSPORT_ERRORS as error:
                if not _has_cause(error, urllib3.exceptions.ReadTimeoutError):
                    raise self._unreachable(error) from None

    def metrics(self) -> str:
        try:
            reply = self._gateway.session.get(f"{self.url}/metrics", timeout=self._timeout)
        except _TRANSPORT_ERRORS as error:
            raise self._unreachable(error) from None
        return str(reply.content.decode(errors="replace"))

    def _receive(self, response: requests.Response, **options: Any) -> None:
        """Raise on a bad HTTP status before etcd3gw can, because its errors omit the status."""
        if response.status_code != 200:
            raise refusal(self.url, response.status_code, response.content)
        if not options["stream"]:
            # Read the body in one go. requests would read 10 KB at a time, and beside a busy thread
            # each read waits 5 ms for the GIL: 5 s for a page of 10 MB.
            response._content = b"".join(response.iter_content(chunk_size=None))

    def _result_of_line(self, line: bytes) -> Json:
        try:
            return self._result_of(json.loads(line))
        except ValueError:
            raise refusal(self.url, 200, line) from None

    def _result_of(self, reply: Any) -> Json:
        """Require etcd's header, so that a reply from some other server isn't read as "no keys"."""
        result = reply.get("result", reply) if isinstance(reply, dict) else None
        if not isinstance(result, dict) or "header" not in result:
            raise refusal(self.url, 200, json.dumps(reply).encode())
        return result

    def _unreachable(self, error: BaseException) -> EtcdUnavailableError:
        cause = list(_causes(error))[-1]
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = f"its certificate is not trusted ({cause.verify_message})"
            cure = "check [calico] etcd_ca_cert_file, and that the certificate names this host"
        elif isinstance(cause, ssl.SSLError):
            reason = f"TLS failed ({cause.reason})"
            cure = "check [calico] etcd_scheme, etcd_cert_file and etcd_key_file"
        elif _has_cause(error, requests.exceptions.ChunkedEncodingError):
            reason = "the connection broke in the middle of a reply"
            cure = "check that it is running"
        else:
            reason = getattr(cause, "strerror", None) or str(cause)
            cure = "check that it is running, and its address and scheme in [calico]"
        message = f"can't reach etcd at {self.url}: {reason}; {cure}"
        # To urllib3, a refused connection and an unknown host are kinds of ConnectTimeoutError.
        if _has_cause(error, urllib3.exceptions.ConnectTimeoutError, ssl.SSLCertVerificationError):
            return NotConnectedError(message)
        return EtcdUnavailableError(message)


def _login_header(token: str) -> dict[str, str]:
    return {"Authorization": token} if token else {}


def _lines(response: requests.Response) -> Iterator[bytes]:
    """The lines that are not blank. ``iter_lines`` takes quadratic time over a long one."""
    pieces: list[bytes] = []
    for chunk in response.iter_content(chunk_size=None):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, pieces = b"".join([*pieces, end]), []
            if line.strip():
                yield line
        pieces.append(rest)
    # An error ends the stream with no newline.
    if last := b"".join(pieces).strip():
        yield last


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it wraps, down to the socket's own."""
    cause: BaseException | None = error
    while cause:
        yield cause
        if isinstance(cause, OSError) and not isinstance(cause, requests.RequestException):
            return
        cause = cause.__context__


def _has_cause(error: BaseException, *kinds: type[BaseException]) -> bool:
    return any(isinstance(cause, kinds) for cause in _causes(error))


def tls_context(settings: EtcdSettings) -> ssl.SSLContext | None:
    """None when no endpoint speaks TLS."""
    if not any(url.startswith("https:") for url in settings.urls):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(_ca_file(settings))
    except OSError as error:
        raise InputError(
            f"[calico] etcd_ca_cert_file: can't load {_ca_file(settings)}: {error.strerror}"
        ) from None

    if settings.cert_file:
        try:
            # Without the empty password, OpenSSL would prompt for one if the key is encrypted.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
        except OSError as error:
            files = " and ".join(filter(None, (settings.cert_file, settings.key_file)))
            raise InputError(
                f"[calico] etcd_cert_file, etcd_key_file: can't load a certificate and its "
                f"unencrypted key from {files}: {error.strerror}"
            ) from None
    return context


class TlsAdapter(requests.adapters.HTTPAdapter):
    """Connects with ``tls_context``, and loads it again when one of its files has changed.

    requests' own ``verify`` and ``cert`` would leave the rules to urllib3, which changes them
    between releases, and would fail while only half of a new key pair is in place.
    """

    def __init__(self, settings: EtcdSettings, pool_maxsize: int) -> None:
        super().__init__(pool_maxsize=pool_maxsize)
        self._settings = settings
        self._files = [
            Path(name)
            for name in (_ca_file(settings), settings.cert_file, settings.key_file)
            if name
        ]
        self._lock = threading.Lock()
        self._loaded = self._file_versions()
        self._context = tls_context(settings)

    def send(self, *args: Any, **kwargs: Any) -> requests.Response:
        self._reload_if_changed()
        return super().send(*args, **kwargs)

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Replaces the step in which requests would add certifi's CAs to a connection pool."""
        conn.conn_kw["ssl_context"] = self._context

    def _reload_if_changed(self) -> None:
        with self._lock:
            versions = self._file_versions()
            if versions == self._loaded:
                return
            self._loaded = versions
            try:
                self._context = tls_context(self._settings)
            except InputError as error:
                LOG.warning("Still using the TLS files as they were before they changed: %s", error)
                return
            # A pooled connection would reconnect with the context that it was made with.
            self.poolmanager.clear()

    def _file_versions(self) -> list[tuple[int, ...]]:
        return [_version_of(path) for path in self._files]


def _ca_file(settings: EtcdSettings) -> str:
    return settings.ca_file or ssl.get_default_verify_paths().openssl_cafile


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns
