"""Read from etcd what decides on a packet, apart from the endpoints."""

from collections.abc import Callable, Collection, Iterable

from networking_calico.etcd.errors import DeniedError
from networking_calico.etcd.store import Store
from networking_calico.model import keys, labels, resources
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.keys import Keyspace
from networking_calico.model.resources import Documents, Json

# A policy or a set may take a megabyte.
_LARGE_VALUES_PER_PAGE = 250
_BESIDE_POLICIES = (keys.GLOBAL_POLICIES, keys.TIERS, keys.PROFILES)
_SETS = (keys.GLOBAL_NETWORK_SETS, keys.ALL_NETWORK_SETS)


def read_all_policies(store: Store, revision: int) -> Documents:
    return _read(store, revision, (keys.ALL_POLICIES, *_BESIDE_POLICIES))


def read_policies(store: Store, revision: int, namespace: str, endpoints: Documents) -> Documents:
    """What decides which policies select these endpoints, and in what order."""
    stored = [StoredEndpoint(*each) for each in endpoints.items()]
    own_labels = {label for each in stored for label in each.labels}
    prefixes = {
        f"{keys.ALL_POLICIES}{each}/" for each in (namespace, *(e.namespace for e in stored))
    }

    def may_select(key: str, document: Json | None) -> bool:
        """Most policies are other VMs' groups, and parsing thousands would take seconds."""
        if not (group_id := _group_of(key)):
            return True
        selector = labels.group_selector(group_id)
        is_member = selector.removeprefix("has(").removesuffix(")") in own_labels
        return is_member or resources.section(document, "spec").get("selector") != selector

    return _read(store, revision, prefixes, may_select) | _read(store, revision, _BESIDE_POLICIES)


def read_operators_policies(store: Store, keyspace: Keyspace) -> Documents:
    """With the tiers. The security groups' values are not fetched."""
    listed = store.list_keys(f"{keys.ALL_POLICIES}{keyspace.namespace}/")
    own = _get(store, 0, [key for key in listed if not _group_of(key)])
    return own | _read(store, 0, (keys.GLOBAL_POLICIES, keys.TIERS))


def read_sets(store: Store, revision: int) -> Documents:
    return _read(store, revision, _SETS)


def read_felix_settings(store: Store, revision: int, hosts: Collection[str]) -> Documents:
    """The FelixConfigurations; and these hosts' Nodes, if any goes by their labels."""
    found = _read(store, revision, [keys.FELIX_CONFIGURATIONS])
    if any(resources.section(each, "spec").get("nodeSelector") for each in found.values()):
        found |= _get(store, revision, [keys.NODES + host for host in hosts])
    return found


def read_sets_and_hosts(store: Store, revision: int) -> Documents:
    """The rest of what bears on a packet."""
    of_hosts = (keys.FELIX_CONFIGURATIONS, keys.NODES, keys.HOST_ENDPOINTS, keys.IP_POOLS)
    return _read(store, revision, (*_SETS, *of_hosts))


def stranded_policies(store: Store, keyspace: Keyspace) -> list[str]:
    """The operator's policies in the namespace of a region that has no Neutron, as after a rename.

    Each is ``namespace/name``. One is left out if this region has a policy of the same name.
    """
    try:
        listed = list(store.list_keys(f"{keys.ALL_POLICIES}openstack"))
    except DeniedError:  # etcd's user need not be allowed to see other regions.
        return []
    paths = {key.removeprefix(keys.ALL_POLICIES) for key in listed if not _group_of(key)}
    election_keys = {}
    for path in paths:
        namespace, _, name = path.partition("/")
        region = Keyspace(namespace.removeprefix("openstack").removeprefix("-region-"))
        if namespace == region.namespace and f"{keyspace.namespace}/{name}" not in paths:
            election_keys[path] = region.election_key
    led = store.get(set(election_keys.values()))
    return sorted(path for path, key in election_keys.items() if key not in led)


def _group_of(key: str) -> str:
    return keys.group_of_policy(key.rpartition("/")[2])


def _get(store: Store, revision: int, wanted: Collection[str]) -> Documents:
    return {key: resources.decode(each.value) for key, each in store.get(wanted, revision).items()}


def _read(
    store: Store,
    revision: int,
    prefixes: Iterable[str],
    is_wanted: Callable[[str, Json | None], bool] = lambda _key, _document: True,
) -> Documents:
    pages = (
        page for each in prefixes for page in store.scan(each, revision, _LARGE_VALUES_PER_PAGE)
    )
    decoded = ((key, resources.decode(page[key].value)) for page in pages for key in page)
    return {key: document for key, document in decoded if is_wanted(key, document)}
