"""etcd's leases."""

import contextlib

from networking_calico.etcd.client import Client
from networking_calico.etcd.refusals import LeaseGoneError


def grant(client: Client, seconds: int) -> int:
    return int(client.call("lease/grant", {"TTL": seconds})["ID"])


def keep_alive(client: Client, lease: int) -> bool:
    """False when the lease is gone, which etcd says by leaving out the TTL."""
    return int(client.call("lease/keepalive", {"ID": lease}).get("TTL", 0)) > 0


def granted_seconds(client: Client, lease: int) -> int:
    return int(client.call("lease/timetolive", {"ID": lease}).get("grantedTTL", 0))


def revoke(client: Client, lease: int) -> None:
    """This also deletes the keys that are on the lease."""
    with contextlib.suppress(LeaseGoneError):
        client.call("lease/revoke", {"ID": lease})
