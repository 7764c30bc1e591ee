"""Where the reconciler should look."""

import dataclasses
import enum
from collections.abc import Iterator

from networking_calico.model.keys import Kind

_NONE: frozenset[str] = frozenset()


class Phase(str, enum.Enum):
    """The kinds that come from one type of Neutron object; and the cluster settings."""

    SUBNETS = "subnets"
    POLICY = "policy"
    ENDPOINTS = "endpoints"
    SETTINGS = "settings"


PHASE_OF = {
    Kind.SUBNET: Phase.SUBNETS,
    Kind.POLICY: Phase.POLICY,
    Kind.MIGRATION: Phase.ENDPOINTS,
    Kind.ENDPOINT: Phase.ENDPOINTS,
    Kind.FELIX_CONFIGURATION: Phase.SETTINGS,
    Kind.CLUSTER_INFORMATION: Phase.SETTINGS,
}
OBJECT_TYPE_OF = {Phase.SUBNETS: "subnet", Phase.POLICY: "security_group", Phase.ENDPOINTS: "port"}


@dataclasses.dataclass(frozen=True)
class Scope:
    """Sets of IDs. The empty scope is false, and ``|`` merges two without losing anything."""

    everything: bool = False
    subnets: frozenset[str] = _NONE
    groups: frozenset[str] = _NONE
    ports: frozenset[str] = _NONE
    # An endpoint's key begins with its host, so a port's ID alone doesn't find its old keys.
    # A key brings its object into scope.
    keys: frozenset[str] = _NONE
    # These stand for the objects that depend on them, which Neutron's database can list.
    ports_of_networks: frozenset[str] = _NONE
    ports_of_subnets: frozenset[str] = _NONE
    ports_of_groups: frozenset[str] = _NONE
    ports_of_qos_policies: frozenset[str] = _NONE
    groups_of_address_groups: frozenset[str] = _NONE

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __or__(self, other: "Scope") -> "Scope":
        return Scope(**{name: mine | getattr(other, name) for name, mine in vars(self).items()})

    def direct(self) -> "Scope":
        """Without the parts that stand for dependants."""
        return Scope(self.everything, self.subnets, self.groups, self.ports, self.keys)

    def members(self) -> Iterator[tuple[str, str]]:
        """Each ID or key, with the name of its field."""
        for name, members in vars(self).items():
            if isinstance(members, frozenset):
                yield from ((name, member) for member in members)
