"""The TLS context for etcd. No variable of the environment has a say in it."""

import ssl
from pathlib import Path

from networking_calico.config import EtcdSettings
from networking_calico.errors import InputError


def tls_context(settings: EtcdSettings) -> ssl.SSLContext | None:
    """None when no endpoint speaks TLS."""
    if not any(url.startswith("https:") for url in settings.urls):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if settings.ca_file:
            context.load_verify_locations(settings.ca_file)
        else:
            system = ssl.get_default_verify_paths()
            bundle = system.openssl_cafile if Path(system.openssl_cafile).is_file() else None
            context.load_verify_locations(bundle, system.openssl_capath)
    except OSError as error:
        raise InputError(
            f"[calico] etcd_ca_cert_file: can't load {settings.ca_file}: {error.strerror}"
        ) from None

    if settings.cert_file:
        try:
            # With no password at all, OpenSSL would prompt for an encrypted key's.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
        except OSError as error:
            files = " and ".join(filter(None, (settings.cert_file, settings.key_file)))
            raise InputError(
                f"[calico] etcd_cert_file, etcd_key_file: can't load a certificate and its "
                f"unencrypted key from {files}: {error.strerror}"
            ) from None
    return context
