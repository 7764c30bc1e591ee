"""The VMs that a selector picks, by the labels that their endpoints have in etcd."""

from typing import NamedTuple

from networking_calico.diagnosis import stored
from networking_calico.etcd.store import Store
from networking_calico.model import keys, labels, resources
from networking_calico.model.keys import Keyspace
from networking_calico.policy.holders import strings
from networking_calico.policy.selectors import Selector
from networking_calico.reconciler.reconciler import again_if_etcd_moved_on


class Picked(NamedTuple):
    """Only what is shown is kept, as a selector may pick every port of the cloud."""

    id: str
    server_id: str
    host: str
    project_id: str | None
    project_name: str | None
    addresses: list[str]


@again_if_etcd_moved_on
def select(selector: Selector, store: Store, keyspace: Keyspace) -> list[Picked]:
    """In the order of their keys, which is by host. A port that migrates is there twice."""
    found, prefix = [], keyspace.endpoints.prefix
    for key, value in stored.scan_endpoints(store, store.revision(), prefix):
        document = resources.decode(value)
        own = resources.section(document, "metadata", "labels")
        # Felix ignores an endpoint whose value or name it can't read.
        is_readable = document and all(isinstance(each, str) for each in own.values())
        if not (is_readable and selector.matches(own)):
            continue
        if name := keys.parse_endpoint_name(key.removeprefix(prefix)):
            host, server_id, port_id = name
            nets = strings(resources.section(document, "spec").get("ipNetworks"))
            addresses = [net.removesuffix("/128" if ":" in net else "/32") for net in nets]
            project = own.get(labels.PROJECT_ID), own.get(labels.PROJECT_NAME)
            found.append(Picked(port_id, server_id, host, *project, addresses))
    return found
