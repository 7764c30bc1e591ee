"""The operator's policies whose Deny comes after the security groups, and so stops nothing."""

from collections.abc import Collection

from networking_calico.diagnosis.checks import Check, Level
from networking_calico.etcd.refusals import DeniedError
from networking_calico.etcd.store import Store
from networking_calico.model import keys, resources
from networking_calico.model.keys import Keyspace
from networking_calico.model.text import some_of
from networking_calico.policy.parsing import PolicyParser
from networking_calico.policy.rules import DEFAULT_TIER, Action, Policy

# No group's policy can have a name that sorts later than this one's.
_LAST_GROUP_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"


def read(store: Store, keyspace: Keyspace) -> list[Policy] | None:
    """None if etcd's user may not list the policies. The groups' own values are not read."""
    last_of_groups = keyspace.policy(_LAST_GROUP_ID).key.rpartition("/")[2]
    prefixes = (keys.GLOBAL_POLICIES, f"{keys.ALL_POLICIES}{keyspace.namespace}/")
    try:
        listed = (key for prefix in prefixes for key in store.list_keys(prefix))
        stored = store.get([key for key in listed if key.rpartition("/")[2] > last_of_groups])
    except DeniedError:
        return None
    parse = PolicyParser()
    policies = (parse(key, resources.decode(each.value)) for key, each in stored.items())
    return [each for each in policies if not each.group_id and _denies_with_no_order(each)]


def check(late: Collection[Policy] | None) -> Check:
    if late is None:
        return Check("policies", Level.OK, "not known: etcd's user may not list them")
    if not late:
        return Check("policies", Level.OK, "no Deny of yours sorts after the security groups")
    summary = (
        "a Deny with no order comes after the security groups, and doesn't stop what they allow: "
        + some_of([each.title for each in late])
    )
    return Check("policies", Level.WARNING, summary, "give each of those policies an order")


def _denies_with_no_order(policy: Policy) -> bool:
    denies = any(rule.action is Action.DENY for own in policy.rules.values() for rule in own)
    return denies and policy.order is None and policy.tier == DEFAULT_TIER
