"""TLS for etcd's connections. Environment variables have no effect on it."""

import ssl
import threading
from pathlib import Path
from typing import Any

import requests.adapters
from oslo_log import log

from networking_calico.config import EtcdSettings
from networking_calico.errors import InputError

LOG = log.getLogger(__name__)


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
