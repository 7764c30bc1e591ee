"""The types of Neutron object that are mirrored into etcd. Each is declared in a file of its own.

The reconciler, the scan and pending work are loops over ``TYPES``.
"""

from networking_calico.mirror.cluster_settings import CLUSTER_SETTINGS
from networking_calico.mirror.groups import ADDRESS_GROUPS, SECURITY_GROUPS
from networking_calico.mirror.ports import PORTS
from networking_calico.mirror.subnets import SUBNETS

__all__ = ["ADDRESS_GROUPS", "CLUSTER_SETTINGS", "PORTS", "SECURITY_GROUPS", "SUBNETS"]

# In the order of writing: a type comes after those that it depends on.
TYPES = (SUBNETS, ADDRESS_GROUPS, SECURITY_GROUPS, PORTS)
# The settings let a waiting Felix start, so they come last.
TYPES_AND_SETTINGS = (*TYPES, CLUSTER_SETTINGS)

KINDS = tuple(kind for each in TYPES_AND_SETTINGS for kind in each.kinds)
TYPE_OF_KIND = {kind: each for each in TYPES_AND_SETTINGS for kind in each.kinds}
TYPE_OF_TARGET = {each.target_kind: each for each in TYPES}
FAN_OUT_KINDS = frozenset(kind for each in TYPES for kind in each.fan_outs)
