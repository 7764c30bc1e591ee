"""What etcd says of itself: its alarms, its size, and whether a watch gets through."""

import contextlib
import dataclasses
import ipaddress
import re
import socket
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from networking_calico.config.settings import EtcdSettings
from networking_calico.etcd import wire
from networking_calico.etcd.client import Client
from networking_calico.etcd.errors import DeniedError, EtcdError
from networking_calico.etcd.store import Store
from networking_calico.health.output import Level, Result
from networking_calico.model.keys import CLUSTER_INFORMATION_KEY
from networking_calico.util.errors import Error, UnavailableError

_NEARLY_FULL = 0.8
_SIZE_METRIC = "etcd_mvcc_db_total_size_in_bytes"
_QUOTA_METRIC = "etcd_server_quota_backend_bytes"
_MAKE_ROOM = "compact and defragment etcd, or raise its --quota-backend-bytes"


class Size(NamedTuple):
    """One member's, in bytes. Either is 0 if it is not known."""

    used: int
    quota: int

    @property
    def share(self) -> float:
        return self.used / self.quota if self.quota else 0


def read_alarms(client: Client) -> set[str] | None:
    """None if etcd's user may not ask. Some releases keep either of the two calls to root."""
    with contextlib.suppress(DeniedError):
        raised = client.call("maintenance/alarm", {"action": "GET"}).get("alarms", ())
        return {each["alarm"] for each in raised if "alarm" in each}
    with contextlib.suppress(DeniedError):
        errors = client.call("maintenance/status", {}).get("errors", ())
        return {alarm for error in errors for alarm in re.findall(r"alarm:(\w+)", error)}
    return None


def check_alarms(raised: Collection[str] | None, *, is_being_written: bool) -> Result:
    if raised is None:
        summary = "not known: etcd's user may not ask"
        if is_being_written:
            return Result(Level.OK, f"{summary}, but the workers' writes succeed")
        return Result(Level.WARNING, summary, "run 'etcdctl alarm list' as etcd's root")
    if not raised:
        return Result(Level.OK, "none")
    cure = "for NOSPACE, compact and defragment etcd; then run 'etcdctl alarm disarm'"
    return Result(Level.CRITICAL, f"etcd has raised {', '.join(sorted(raised))}", cure)


def read_size(client: Client) -> Size:
    """The metrics come first: they need no role, and before etcd 3.6 only they have the quota."""
    with contextlib.suppress(EtcdError, ValueError, KeyError):
        lines = client.metrics().splitlines()
        wanted = "\n".join(each for each in lines if each.startswith((_SIZE_METRIC, _QUOTA_METRIC)))
        families = text_string_to_metric_families(wanted)
        values = {each.name: int(each.value) for family in families for each in family.samples}
        # A negative quota is none.
        return Size(values[_SIZE_METRIC], max(0, values[_QUOTA_METRIC]))
    with contextlib.suppress(EtcdError):
        status = client.call("maintenance/status", {})
        return Size(int(status.get("dbSize", 0)), max(0, int(status.get("dbSizeQuota", 0))))
    return Size(0, 0)


def fullest(sizes: Collection[Size]) -> Size:
    """One full member stops the writes of the whole cluster."""
    return max(sizes, key=lambda each: (each.share, each.used), default=Size(0, 0))


def check_size(of_fullest: Size) -> Result:
    used, quota = (f"{each / 1_000_000:.0f} MB" for each in of_fullest)
    if not of_fullest.used:
        return Result(Level.OK, "not known: etcd gives neither /metrics nor its status")
    if not of_fullest.quota:
        return Result(Level.OK, f"{used}; its quota is not known")
    summary = f"{used}, {of_fullest.share:.0%} of its quota of {quota}"
    if of_fullest.share < _NEARLY_FULL:
        return Result(Level.OK, summary)
    return Result(Level.WARNING, f"{summary}; once full it takes no write", _MAKE_ROOM)


def open_watch(client: Client) -> None:
    """Raise unless etcd's confirmation of a new watch arrives."""
    request = {"create_request": {"key": wire.pack(CLUSTER_INFORMATION_KEY)}}
    next(client.stream("watch", request))


def check_watch(faults: Mapping[str, str | None]) -> Result:
    """``faults`` has, for each endpoint that serves reads, why a watch fails there, or None."""
    if not (failed := [fault for fault in faults.values() if fault]):
        return Result(Level.OK, "etcd confirms a new watch")
    level = Level.CRITICAL if len(failed) == len(faults) else Level.WARNING
    cure = "mend that, or name etcd's members themselves in [calico] etcd_endpoints"
    return Result(level, "\n".join(failed), cure)


def open_urls(etcd: EtcdSettings) -> set[str]:
    """The URLs off loopback that need neither a password nor a certificate.

    ``etcd`` names one member, and only that one is asked, without our credentials. A password is a
    setting of the whole cluster, so the answer also holds for each member's plain http URLs.
    """
    anonymous = Client(
        dataclasses.replace(etcd, username=None, password=None, cert_file=None, key_file=None),
        gate=None,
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
