"""Read from etcd what Felix would use to decide on a packet, whoever wrote it."""

import re
from collections.abc import Collection, Iterable, Iterator

from networking_calico.etcd.store import Store
from networking_calico.mirror.ports import scan_endpoints
from networking_calico.model import keys, labels, resources
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.resources import Json

Documents = dict[str, Json | None]

# A policy or a set may take a megabyte.
_LARGE_VALUES_PER_PAGE = 250
_ONLY_SINGLE_ADDRESSES = re.compile(rb'"ipNetworks": ?\[(?:"(?:[\d.]+/32|[\da-f:]+/128)",? ?)*\]')


def find_endpoints(
    store: Store, revision: int, port_ids: Collection[str], addresses: Collection[str]
) -> Documents:
    """The endpoints of these ports, and all that may have one of the addresses, in any region.

    Neutron can't say which those are, as etcd may differ from it. So every endpoint is fetched, but
    only the few whose text holds an address or a wider net are decoded.
    """
    tails = tuple(f"-{port_id.replace('-', '--')}" for port_id in port_ids)
    as_nets = [f'"{address}/'.encode() for address in addresses]
    as_floating = [f'"{address}"'.encode() for address in addresses]

    def is_of_interest(key: str, value: bytes) -> bool:
        if key.endswith(tails) or not (nets := _ONLY_SINGLE_ADDRESSES.search(value)):
            return True
        return any(map(nets[0].__contains__, as_nets)) or (
            b'"ipNATs"' in value and any(map(value.__contains__, as_floating))
        )

    return dict(scan_endpoints(store, keys.ALL_ENDPOINTS, revision, is_of_interest))


def read_policies(store: Store, revision: int, namespace: str, endpoints: Documents) -> Documents:
    """What decides which policies select these endpoints, and in what order."""
    stored = [StoredEndpoint(*each) for each in endpoints.items()]
    own_labels, namespaces = [each.labels for each in stored], {each.namespace for each in stored}
    prefixes = [f"{keys.ALL_POLICIES}{each}/" for each in {namespace, *namespaces}]
    policies = {
        key: document
        for key, document in _read(store, revision, prefixes)
        if not _is_of_another_group(key, document, own_labels)
    }
    others = _read(store, revision, (keys.GLOBAL_POLICIES, keys.TIERS, keys.PROFILES))
    return policies | dict(others)


def read_sets_and_hosts(store: Store, revision: int, hosts: Collection[str]) -> Documents:
    """The rest of what bears on a packet between endpoints on these hosts."""
    of_hosts = [
        f"{keys.FELIX_CONFIGURATIONS}default",
        *(f"{keys.FELIX_CONFIGURATIONS}node.{host}" for host in hosts),
        *(keys.NODES + host for host in hosts),
    ]
    found = {key: resources.decode(own.value) for key, own in store.get(of_hosts, revision).items()}
    prefixes = (keys.GLOBAL_NETWORK_SETS, keys.ALL_NETWORK_SETS, keys.HOST_ENDPOINTS)
    return found | dict(_read(store, revision, prefixes))


def _read(
    store: Store, revision: int, prefixes: Iterable[str]
) -> Iterator[tuple[str, Json | None]]:
    for prefix in prefixes:
        for page in store.scan(prefix, revision, _LARGE_VALUES_PER_PAGE):
            yield from ((key, resources.decode(stored.value)) for key, stored in page.items())


def _is_of_another_group(key: str, document: Json | None, own_labels: Iterable[Json]) -> bool:
    """Most policies are, and parsing thousands of their selectors would take seconds."""
    if not (group_id := keys.group_of_policy(key.rpartition("/")[2])):
        return False
    selector = labels.group_selector(group_id)
    label = selector.removeprefix("has(").removesuffix(")")
    is_member = any(label in each for each in own_labels)
    return resources.section(document, "spec").get("selector") == selector and not is_member
