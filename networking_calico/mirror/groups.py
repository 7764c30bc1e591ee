"""A security group is mirrored as a NetworkPolicy.

With ``address_groups = networksets``, an address group is mirrored too, as a NetworkSet.
"""

import functools
from collections.abc import Iterable

from networking_calico.mirror.object_type import Backends, ForScan, ObjectType, Records, following
from networking_calico.model import compare, policies
from networking_calico.model.keys import Kind
from networking_calico.model.plan import Outcome, Sides, Target, Translate, plan_objects, scope_of
from networking_calico.model.policies import PolicyTranslator
from networking_calico.model.records import SecurityGroup
from networking_calico.model.resources import Resource
from networking_calico.sources import objects, relations
from networking_calico.sources import schema as s

ADDRESS_GROUP = "address group"
# A fan-out to the address group's own set, and to the security groups whose rules name it.
OF_CHANGED_ADDRESSES = "groups of address group"


GROUP = "group"

# A larger policy may have to be cut to etcd's limit, so a scan leaves it to the reconciler.
_LARGEST_POLICY_TO_SCAN = 1_000_000


def _set_translator(backends: Backends, groups: Records) -> Translate:
    """A set that is too large for etcd is cut to size."""
    if not (backends.settings.uses_network_sets and groups):
        return lambda _group, _problems: []
    largest = max(groups.values(), key=policies.size_of_set)
    key = backends.keyspace.network_set(largest.id).key
    limit = backends.store.size_limit_below(key, policies.size_of_set(largest))
    return functools.partial(policies.translate_address_group, backends.keyspace, limit)


def _plan_sets(backends: Backends, sides: Sides) -> Outcome:
    translate = _set_translator(backends, sides.records)
    return plan_objects(ADDRESS_GROUPS.name, sides, translate, backends.keyspace)


ADDRESS_GROUPS: ObjectType = ObjectType(
    name="address_group",
    phase="networksets",
    target_kind=ADDRESS_GROUP,
    kinds=(Kind.NETWORK_SET,),
    table=s.address_groups,
    read=objects.read_address_groups,
    keys_of=lambda keyspace, group_id, _: [keyspace.network_set(group_id).key],
    plan=_plan_sets,
    for_scan=lambda backends, groups: ForScan(_set_translator(backends, groups)),
    parts={s.group_addresses: (OF_CHANGED_ADDRESSES, "address_group_id")},
    fan_outs={OF_CHANGED_ADDRESSES: lambda _snapshot, ids: {each: {each} for each in ids}},
    neighbours=relations.projects_around_address_groups,
    estimate_sizes=objects.estimate_network_sets,
    is_in_use=lambda settings: settings.uses_network_sets,
    objects_per_page=50,
    values_per_page=250,
)


def policy_translator(backends: Backends, max_bytes: int | None = None) -> PolicyTranslator:
    uses_sets = backends.settings.uses_network_sets
    return PolicyTranslator(backends.keyspace, max_bytes, uses_network_sets=uses_sets)


def _translator_within_etcds_limit(backends: Backends, sides: Sides) -> Translate:
    """A policy that is too large for etcd is cut to size before it is ever encoded."""
    keyspace, store, whole = backends.keyspace, backends.store, policy_translator(backends)
    large = (each for each in sides.records.values() if each.may_exceed(store.known_to_fit))
    sizes = {group.id: whole.size_of(group) for group in large}
    if not sizes:
        return whole
    largest = max(sizes, key=sizes.__getitem__)
    limit = store.size_limit_below(keyspace.policy(largest).key, sizes[largest])
    if limit is None:
        return whole
    cut = policy_translator(backends, limit)

    def translate(group: SecurityGroup, problems: list[str]) -> list[Resource]:
        # Don't cut a stored policy that is correct, even if etcd's limit has since been lowered.
        old = sides.stored.get(keyspace.policy(group.id).key)
        is_whole_and_right = (
            old is not None
            and len(old.value) > limit
            and not compare.differences(whole(group, [])[0], old.value)
        )
        fits = sizes.get(group.id, 0) <= limit
        return (whole if fits or is_whole_and_right else cut)(group, problems)

    return translate


def _plan_policies(backends: Backends, sides: Sides) -> Outcome:
    translate = _translator_within_etcds_limit(backends, sides)
    return plan_objects(SECURITY_GROUPS.name, sides, translate, backends.keyspace)


def _for_scan(backends: Backends, groups: Records) -> ForScan:
    large = {group.id for group in groups.values() if group.may_exceed(_LARGEST_POLICY_TO_SCAN)}
    return ForScan(policy_translator(backends), undecided=large)


def _named_sets(backends: Backends, groups: Records) -> Iterable[Target]:
    if not backends.settings.uses_network_sets:
        return ()
    named = {rule.remote_address_group_id for group in groups.values() for rule in group.rules}
    return scope_of(ADDRESS_GROUP, named - {None})


SECURITY_GROUPS: ObjectType = ObjectType(
    name="security_group",
    phase="policy",
    target_kind=GROUP,
    kinds=(Kind.POLICY,),
    table=s.groups,
    read=objects.read_groups,
    keys_of=lambda keyspace, group_id, _: [keyspace.policy(group_id).key],
    plan=_plan_policies,
    for_scan=_for_scan,
    parts={s.groups: (GROUP, "id"), s.rules: (GROUP, "security_group_id")},
    fan_outs={OF_CHANGED_ADDRESSES: following(relations.GROUPS_OF_ADDRESS_GROUP)},
    needs=_named_sets,
    neighbours=relations.projects_around_groups,
    estimate_sizes=objects.estimate_policies,
    objects_per_page=500,
    values_per_page=250,
)
