"""Whether etcd serves anonymous clients. A VM that can write to etcd can rewrite every policy."""

import contextlib
import dataclasses
import ipaddress
import socket
from urllib.parse import urlsplit

from networking_calico.config import EtcdSettings
from networking_calico.errors import Error, UnavailableError
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store


def open_urls(etcd: EtcdSettings) -> set[str]:
    """The URLs off loopback that need neither a password nor a certificate.

    ``etcd`` names one member, and only that one is asked, without our credentials. A password is a
    setting of the whole cluster, so the answer also holds for each member's plain http URLs.
    """
    anonymous = Client(
        dataclasses.replace(etcd, username=None, password=None, cert_file=None, key_file=None)
    )
    try:
        Store(anonymous).revision()
    except UnavailableError:
        # etcd refuses a missing certificate by hanging up. Any other silence tells us nothing.
        if etcd.cert_file:
            return set()
        raise
    except Error:
        return set()
    urls = set(etcd.urls)
    with contextlib.suppress(Error):
        for member in anonymous.call("cluster/member/list", {}).get("members", ()):
            urls.update(url for url in member.get("clientURLs", ()) if url.startswith("http:"))
    return {url for url in urls if not is_loopback(urlsplit(url).hostname)}


def is_loopback(host: str | None) -> bool:
    try:
        found = socket.getaddrinfo(host, None)
    except OSError:
        return False
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
