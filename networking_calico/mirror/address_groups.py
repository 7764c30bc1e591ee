"""With ``address_groups = networksets``, an address group is mirrored as a NetworkSet."""

import functools

from networking_calico.mirror.object_type import Backends, ForScan, ObjectType, Records
from networking_calico.model import network_sets
from networking_calico.model.keys import Kind
from networking_calico.model.plan import Plan, Sides, Translate, plan_objects
from networking_calico.sources import neighbours, objects
from networking_calico.sources import schema as s

ADDRESS_GROUP = "address group"
# A fan-out to the address group's own set, and to the security groups whose rules name it.
OF_CHANGED_ADDRESSES = "groups of address group"


def _translator(backends: Backends, groups: Records) -> Translate:
    """A set that is too large for etcd is cut to size."""
    if not (backends.settings.uses_network_sets and groups):
        return lambda _group, _problems: []
    largest = max(groups.values(), key=network_sets.size_of)
    key = backends.keyspace.network_set(largest.id).key
    limit = backends.store.size_limit_below(key, network_sets.size_of(largest))
    return functools.partial(network_sets.translate_address_group, backends.keyspace, limit)


def _plan(backends: Backends, sides: Sides) -> Plan:
    translate = _translator(backends, sides.records)
    return plan_objects(ADDRESS_GROUPS.name, sides, translate, backends.keyspace)


ADDRESS_GROUPS: ObjectType = ObjectType(
    name="address_group",
    phase="networksets",
    target_kind=ADDRESS_GROUP,
    kinds=(Kind.NETWORK_SET,),
    table=s.address_groups,
    read=objects.read_address_groups,
    keys_of=lambda keyspace, group_id, _: [keyspace.network_set(group_id).key],
    plan=_plan,
    for_scan=lambda backends, groups: ForScan(_translator(backends, groups)),
    parts={s.group_addresses: (OF_CHANGED_ADDRESSES, "address_group_id")},
    fan_outs={OF_CHANGED_ADDRESSES: lambda _snapshot, ids: {each: {each} for each in ids}},
    neighbours=neighbours.of_address_groups,
    estimate_sizes=objects.estimate_network_sets,
    is_in_use=lambda settings: settings.uses_network_sets,
    objects_per_page=50,
    values_per_page=250,
)
