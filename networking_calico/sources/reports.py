"""Read what Felix says of a port, and whether it is speaking of the endpoint that exists now.

A report has no lease. So a Felix that dies leaves its reports behind, and they would vouch for a
later endpoint of the same port on that host, which nothing has programmed.
"""

from collections.abc import Collection
from typing import NamedTuple

from networking_calico.etcd.store import Store
from networking_calico.model import felix, keys
from networking_calico.model.felix import ReportKey
from networking_calico.model.keys import Keyspace


class Report(NamedTuple):
    status: str | None  # None if it is malformed
    revision: int
    # Whether the endpoint exists, and is older than this report or than the host's heartbeat.
    # Felix writes only on a change, so a later heartbeat is all the confirmation that may come.
    counts: bool
    # The revision since which both it and the endpoint have existed.
    since: int


def read_reports(
    store: Store, keyspace: Keyspace, wanted: Collection[ReportKey]
) -> dict[ReportKey, Report]:
    """Those of the reports that exist, by one request."""
    etcd_keys = {key: _etcd_keys(keyspace, key) for key in wanted if key.host}
    everything = {each for own in etcd_keys.values() for each in own if each}
    of_reports = {own[0] for own in etcd_keys.values()}
    found = store.get_entries(everything, without_value=everything - of_reports)
    reports = {}
    for key, own in etcd_keys.items():
        report, heartbeat, endpoint = map(found.get, own)
        if report:
            last_word = max(report.revision, heartbeat.revision if heartbeat else 0)
            reports[key] = Report(
                felix.parse_status(report.value),
                report.revision,
                counts=endpoint is not None and last_word > endpoint.created,
                since=max(report.created, endpoint.created if endpoint else 0),
            )
    return reports


def confirmed_by_heartbeat(
    store: Store, keyspace: Keyspace, host: str, previous_heartbeat: int
) -> list[ReportKey]:
    """The host's reports that did not count at the revision of its previous heartbeat."""
    prefix = keyspace.endpoint_prefix_of(host)
    created = {
        ReportKey(*parts): revision
        for key, revision in store.created_after(prefix, previous_heartbeat).items()
        if (parts := keys.parse_endpoint_name(key.removeprefix(keyspace.endpoints.prefix)))
    }
    by_etcd_key = {felix.status_key(keyspace, key): key for key in created}
    found = {by_etcd_key[key]: stored for key, stored in store.get(by_etcd_key).items()}
    return [key for key, stored in found.items() if stored.revision < created[key]]


def _etcd_keys(keyspace: Keyspace, key: ReportKey) -> tuple[str, str, str]:
    """Of the report, its host's heartbeat, and its endpoint; the last is "" if it has no name."""
    name = keys.endpoint_name(*key)
    endpoint = keyspace.endpoint(name, key.port_id).key if name else ""
    return felix.status_key(keyspace, key), felix.heartbeat_key(keyspace, key.host), endpoint
