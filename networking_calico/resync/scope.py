"""Where the reconciler should look."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import NamedTuple

from networking_calico.model.keys import Keyspace, Kind


class Phase(str, enum.Enum):
    """The kinds that come from one type of Neutron object, and the settings; in write order."""

    SUBNETS = "subnets"
    NETWORK_SETS = "networksets"
    POLICY = "policy"
    ENDPOINTS = "endpoints"
    SETTINGS = "settings"


class TargetKind(str, enum.Enum):
    """The values are stored in the table of pending work, and appear in log lines."""

    SUBNET = "subnet"
    ADDRESS_GROUP = "address group"
    GROUP = "group"
    PORT = "port"
    # An endpoint's key begins with its host, so a port's ID alone doesn't find its old keys.
    # A key brings its object into scope.
    KEY = "key"
    # Fan-outs. They stand for the objects that depend on them, and are expanded first.
    PORTS_OF_NETWORK = "ports of network"
    PORTS_OF_SUBNET = "ports of subnet"
    PORTS_OF_GROUP = "ports of group"
    PORTS_OF_QOS_POLICY = "ports of qos policy"
    PORTS_OF_PROJECT = "ports of project"
    GROUPS_OF_ADDRESS_GROUP = "groups of address group"
    # When a port gains or loses an address, others that have the same one may lose or gain it.
    PORTS_OF_ADDRESS = "ports of address"
    RIVALS_OF_PORT = "rivals of port"
    RIVALS_IN_NETWORK = "rivals in network"
    # Only pending work has this kind: it is written to Neutron, not to etcd.
    STATUS = "status of port"


class Target(NamedTuple):
    """One thing to look at."""

    kind: TargetKind
    id: str

    def __str__(self) -> str:
        return f"{self.kind.value} {self.id}"


Scope = frozenset[Target]

PHASE_OF = {
    Kind.SUBNET: Phase.SUBNETS,
    Kind.NETWORK_SET: Phase.NETWORK_SETS,
    Kind.POLICY: Phase.POLICY,
    Kind.MIGRATION: Phase.ENDPOINTS,
    Kind.ENDPOINT: Phase.ENDPOINTS,
    Kind.FELIX_CONFIGURATION: Phase.SETTINGS,
    Kind.CLUSTER_INFORMATION: Phase.SETTINGS,
}
OBJECT_TYPE_OF = {
    Phase.SUBNETS: "subnet",
    Phase.NETWORK_SETS: "address_group",
    Phase.POLICY: "security_group",
    Phase.ENDPOINTS: "port",
}
TARGET_KIND_OF = {
    Phase.SUBNETS: TargetKind.SUBNET,
    Phase.NETWORK_SETS: TargetKind.ADDRESS_GROUP,
    Phase.POLICY: TargetKind.GROUP,
    Phase.ENDPOINTS: TargetKind.PORT,
}
# The type of object in each field of a Selection.
SELECTABLE = {
    "networks": "network",
    "subnets": "subnet",
    "ports": "port",
    "security_groups": "security_group",
    "hosts": "host",
    "servers": "server",
    "projects": "project",
}
_PHASE_OF_TARGET = {kind: phase for phase, kind in TARGET_KIND_OF.items()}


def scope_of(kind: TargetKind, ids: Iterable[str]) -> Scope:
    return frozenset(Target(kind, each) for each in ids)


def ids_in(scope: Iterable[Target], kind: TargetKind) -> set[str]:
    return {target.id for target in scope if target.kind is kind}


def object_of(target: Target, keyspace: Keyspace) -> tuple[Phase, str]:
    """The phase and the ID of the object that a key or an object's own target names."""
    if target.kind is TargetKind.KEY:
        parsed = keyspace.parse(target.id)
        return PHASE_OF[parsed.kind], parsed.owner
    return _PHASE_OF_TARGET[target.kind], target.id


def phases_in(scope: Scope, keyspace: Keyspace) -> frozenset[Phase]:
    return frozenset(object_of(target, keyspace)[0] for target in scope)


@dataclasses.dataclass(frozen=True)
class Selection:
    """What an operator asked for: the ``scope`` of a ResyncResult. Empty means everything."""

    networks: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    include_sgs_for_ports: bool = False
    hosts: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()

    @property
    def everything(self) -> bool:
        return not self.named

    @property
    def named(self) -> list[tuple[str, str]]:
        """The type and the ID of each object."""
        return [(kind, each) for field, kind in SELECTABLE.items() for each in getattr(self, field)]

    def as_json(self) -> dict[str, object]:
        """The last three fields appear only when used, so the form that tools know stays exact."""
        fields = dataclasses.asdict(self)
        unused = [name for name in ("hosts", "servers", "projects") if not fields[name]]
        return {"all": self.everything} | {k: v for k, v in fields.items() if k not in unused}
