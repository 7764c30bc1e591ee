"""Where each resource lives in etcd, and which keys are ours."""

import enum
import re
from collections.abc import Container
from typing import NamedTuple

_V3 = "/calico/resources/v3/projectcalico.org"
_POLICY_NAME_PREFIX = "ossg.default."
# A lone surrogate can come from a JSON escape in a binding profile, and has no UTF-8 form.
_SURROGATE = re.compile("[\ud800-\udfff]")

GLOBAL_POLICIES = f"{_V3}/globalnetworkpolicies/"
POLICIES_OF_ALL_REGIONS = f"{_V3}/networkpolicies/openstack-region-"
# Sets have their own namespace, shared by all regions, so no selector in a region matches one.
SETS_NAMESPACE = "openstack-address-groups"


class Kind(str, enum.Enum):
    """The kinds of Calico resource that we write. Each comes after those that it depends on."""

    SUBNET = "Subnet"
    NETWORK_SET = "NetworkSet"
    POLICY = "NetworkPolicy"
    MIGRATION = "LiveMigration"
    ENDPOINT = "WorkloadEndpoint"
    FELIX_CONFIGURATION = "FelixConfiguration"
    CLUSTER_INFORMATION = "ClusterInformation"


CLUSTER_INFORMATION_KEY = f"{_V3}/clusterinformations/default"
SETTINGS = {
    f"{_V3}/felixconfigurations/default": Kind.FELIX_CONFIGURATION,
    CLUSTER_INFORMATION_KEY: Kind.CLUSTER_INFORMATION,
}


class EtcdKey(NamedTuple):
    """One of our keys, with the kind, owner and name that are parsed from it."""

    kind: Kind
    key: str
    owner: str  # the Neutron object's ID; "" when the key names none
    name_starts_at: int = 0

    @property
    def name(self) -> str:
        """The resource's name. A Subnet has none, so its whole key is used."""
        return self.key[self.name_starts_at :]


class Area(NamedTuple):
    """A prefix whose keys are all of one kind."""

    kind: Kind
    prefix: str
    shared: bool = False  # other clouds may have keys here too

    def key_of(self, rest: str, owner: str) -> EtcdKey:
        # A shared key's name includes its namespace, or it would look like the region's own key.
        folder = self.prefix.rsplit("/", 2 if self.shared else 1)[0]
        name_starts_at = 0 if self.kind is Kind.SUBNET else len(folder) + 1
        return EtcdKey(self.kind, self.prefix + rest, owner, name_starts_at)


def endpoint_name(host: str, device_id: str, port_id: str) -> str | None:
    """None when Felix could not parse the name back into these parts."""
    joined = f"/{host}/openstack/{device_id}/{port_id}/"
    if (
        joined.count("/") != 5
        or "//" in joined
        or "-/" in joined
        or "/-" in joined
        or "#" in joined
    ):
        return None
    if not joined.isascii() and _SURROGATE.search(joined):
        return None
    return joined[1:-1].replace("-", "--").replace("/", "-")


def _start_of_names(host: str) -> str:
    return f"{host.replace('-', '--')}-openstack-"


def parse_endpoint_name(name: str) -> tuple[str, str, str] | None:
    """The host, device ID and port ID; None when this is no name of an OpenStack endpoint."""
    parts = [part.replace("/", "-") for part in name.replace("--", "/").split("-")]
    if len(parts) != 4 or parts[1] != "openstack" or "/" in name:
        return None
    return parts[0], parts[2], parts[3]


def parse_regional_policy(key: str) -> tuple[str, str]:
    """The region and group ID in a key under POLICIES_OF_ALL_REGIONS; no ID if it isn't ours."""
    rest = key.removeprefix(POLICIES_OF_ALL_REGIONS)
    region, _, group_id = rest.partition(f"/{_POLICY_NAME_PREFIX}")
    return region, group_id


class Keyspace:
    """The keys of one region."""

    def __init__(self, region: str | None = None) -> None:
        segment = f"region-{region}" if region else "no-region"
        self.namespace = f"openstack-{segment}" if region else "openstack"
        self.felix_prefix = f"/calico/felix/v2/{segment}/host/"
        self.drivers_prefix = f"/calico/openstack/v2/{segment}/"
        self.election_key = f"{self.drivers_prefix}neutron_election"
        self.waiting_key = f"{self.drivers_prefix}neutron_waiting"
        self.fence_key = f"{self.drivers_prefix}neutron_fence"
        self.marker_key = f"{self.drivers_prefix}neutron_marker"
        self.pair_key = f"{self.drivers_prefix}neutron_pair"

        self.subnets = Area(Kind.SUBNET, f"/calico/dhcp/v2/{segment}/subnet/")
        self.policies = Area(Kind.POLICY, _policy_prefix(self.namespace))
        self.network_sets = Area(Kind.NETWORK_SET, f"{_V3}/networksets/{SETS_NAMESPACE}/{segment}.")
        self.migrations = Area(Kind.MIGRATION, f"{_V3}/livemigrations/{self.namespace}/")
        self.endpoints = Area(Kind.ENDPOINT, f"{_V3}/workloadendpoints/{self.namespace}/")

        from_before_regions = [Area(Kind.SUBNET, "/calico/dhcp/v1/subnet/", shared=True)]
        if region:
            from_before_regions += [
                Area(Kind.POLICY, _policy_prefix("openstack"), shared=True),
                Area(Kind.ENDPOINT, f"{_V3}/workloadendpoints/openstack/", shared=True),
            ]
        self.areas = (
            self.endpoints,
            self.migrations,
            self.policies,
            self.subnets,
            self.network_sets,
            *from_before_regions,
        )
        self._own_prefixes = tuple(area.prefix for area in self.areas if not area.shared)

    def owns(self, key: str) -> bool:
        """Whether the key is in an area that is ours alone, or is a cluster setting."""
        return key.startswith(self._own_prefixes) or key in SETTINGS

    def own_areas(self, kinds: Container[Kind]) -> list[Area]:
        """The areas of these kinds in which every key is ours."""
        return [area for area in self.areas if area.kind in kinds and not area.shared]

    def subnet(self, subnet_id: str) -> EtcdKey:
        return self.subnets.key_of(subnet_id, subnet_id)

    def policy(self, group_id: str) -> EtcdKey:
        return self.policies.key_of(group_id, group_id)

    def network_set(self, address_group_id: str) -> EtcdKey:
        return self.network_sets.key_of(address_group_id, address_group_id)

    def endpoint(self, name: str, port_id: str) -> EtcdKey:
        return self.endpoints.key_of(name, port_id)

    def migration(self, name: str, port_id: str) -> EtcdKey:
        return self.migrations.key_of(name, port_id)

    def port_keys(self, port_id: str, device_id: str, *hosts: str) -> set[str]:
        """Every key that the port could have on these hosts."""
        names = filter(None, (endpoint_name(host, device_id, port_id) for host in hosts))
        return {area.prefix + name for name in names for area in (self.endpoints, self.migrations)}

    def endpoint_prefix_of(self, host: str) -> str:
        return self.endpoints.prefix + _start_of_names(host)

    def prefixes_of_host(self, host: str) -> list[str]:
        """The key prefixes of the host's endpoints, and of the migrations to it."""
        return [self.endpoint_prefix_of(host), self.migrations.prefix + _start_of_names(host)]

    def parse(self, key: str) -> EtcdKey:
        """Parse a key of one of the areas, or of a cluster setting."""
        for area in self.areas:
            if key.startswith(area.prefix):
                rest = key[len(area.prefix) :]
                if area.kind not in (Kind.ENDPOINT, Kind.MIGRATION):
                    return area.key_of(rest, rest)
                parts = parse_endpoint_name(rest)
                return area.key_of(rest, parts[2] if parts else "")
        if kind := SETTINGS.get(key):
            return EtcdKey(kind, key, "", key.rindex("/") + 1)
        raise ValueError(f"{key!r} is not one of our keys")


def _policy_prefix(namespace: str) -> str:
    return f"{_V3}/networkpolicies/{namespace}/{_POLICY_NAME_PREFIX}"


# Whole kinds, in every namespace and whoever wrote them, for the evaluation of policies.
ALL_ENDPOINTS = f"{_V3}/workloadendpoints/"
ALL_POLICIES = f"{_V3}/networkpolicies/"
ALL_NETWORK_SETS = f"{_V3}/networksets/"
GLOBAL_NETWORK_SETS = f"{_V3}/globalnetworksets/"
TIERS = f"{_V3}/tiers/"
PROFILES = f"{_V3}/profiles/"
HOST_ENDPOINTS = f"{_V3}/hostendpoints/"
IP_POOLS = f"{_V3}/ippools/"
NODES = f"{_V3}/nodes/"
FELIX_CONFIGURATIONS = f"{_V3}/felixconfigurations/"


def sorts_after_groups(name: str) -> bool:
    """Whether a policy with this name and no order comes after every security group's."""
    return name > f"{_POLICY_NAME_PREFIX}ffffffff-ffff-ffff-ffff-ffffffffffff"


def group_of_policy(name: str) -> str:
    """The ID of the security group that a NetworkPolicy of this name mirrors, or ``""``."""
    return name.removeprefix(_POLICY_NAME_PREFIX) if name.startswith(_POLICY_NAME_PREFIX) else ""
