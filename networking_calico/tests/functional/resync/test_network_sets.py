"""``[calico] address_groups``."""

import pytest

from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID, counts, warned_of
from networking_calico.tests.rig.keys import NETWORK_SETS, POLICIES
from networking_calico.tests.rig.seed import many_addresses

pytestmark = pytest.mark.quick

GROUP_ID = UNKNOWN_ID
SET = NETWORK_SETS + GROUP_ID
LABEL = f"ag.projectcalico.org/openstack-{GROUP_ID}"
SELECTS_THE_SET = {"selector": f"has({LABEL})", "namespaceSelector": "all()"}


def use(site, mode):
    site.configure(calico={"address_groups": mode})


def with_addresses(site, addresses):
    """Returns the key of a policy whose one rule names an address group."""
    [group] = site.seed(groups=1, rules_per_group=1).groups
    site.add_address_group(group, GROUP_ID, addresses)
    return POLICIES + group


def source(site, policy):
    [rule] = site.etcd.get(policy)["spec"]["ingress"]
    return rule["source"]


@pytest.fixture
def policy(site):
    return with_addresses(site, ["192.0.2.0/24", "2001:db8::/64"])


def test_a_named_group_is_a_set_in_exactly_this_form(any_site):
    policy = with_addresses(any_site, ["192.0.2.0/24", "2001:db8::/64"])
    use(any_site, "NetworkSets")

    result = any_site.heal()

    stored = any_site.etcd.get(SET)
    del stored["metadata"]["uid"], stored["metadata"]["creationTimestamp"]
    assert stored == {
        "kind": "NetworkSet",
        "apiVersion": "projectcalico.org/v3",
        "metadata": {
            "name": f"no-region.{GROUP_ID}",
            "namespace": "openstack-address-groups",
            "labels": {LABEL: ""},
        },
        "spec": {"nets": ["192.0.2.0/24", "2001:db8::/64"]},
    }
    assert source(any_site, policy) == SELECTS_THE_SET
    assert list(result["phases"]) == ["subnets", "policy", "endpoints", "networksets"]
    assert counts(result, "created") == [2, 1, 4, 1]


def test_switching_either_way_is_one_resync_in_which_no_policy_lacks_its_set(site, policy):
    assert len(site.heal()["phases"]) == 3

    use(site, "networksets")
    site.heal()
    revisions = site.etcd.revisions()
    assert revisions[SET] < revisions[policy]

    use(site, "inline")
    site.heal()
    assert source(site, policy) == {"nets": ["192.0.2.0/24"]}
    assert site.etcd.history(SET, site.etcd.revisions()[policy]) == ["DELETE"]


def test_a_scoped_resync_brings_a_groups_sets_and_under_inline_deletes_none(site, policy):
    use(site, "networksets")
    scope = ("--security-group", site.cloud.groups[0])
    site.etcd.put(SET, {})

    site.resync(*scope)
    assert site.etcd.get(SET)["spec"]["nets"]

    use(site, "inline")
    site.resync(*scope)
    assert site.etcd.get(SET)


def test_a_set_is_previewed_repaired_and_deleted_like_any_other_key(site, policy):
    use(site, "networksets")
    site.heal()
    stored = site.etcd.get(SET)
    site.etcd.put(SET, {**stored, "spec": {"nets": stored["spec"]["nets"][::-1]}})
    site.assert_in_sync()

    site.etcd.put(SET, {**stored, "spec": {"nets": [*stored["spec"]["nets"], "0.0.0.0/0"]}})
    [change] = site.resync("--dry-run")["changes"]
    assert (change["kind"], change["neutron_id"]) == ("NetworkSet", GROUP_ID)
    assert change["fields"] == [{"field": "spec.nets", "old": ["0.0.0.0/0"], "new": []}]

    site.database.execute("DELETE FROM address_associations")
    site.heal()
    assert site.etcd.get(SET)["spec"] == {"nets": []}

    site.database.execute("DELETE FROM securitygrouprules")
    site.heal()
    assert site.etcd.get(SET) is None


def test_other_regions_sets_are_not_ours_and_ours_count_for_the_guard(synced):
    theirs = NETWORK_SETS.replace("no-region.", "region-east.") + GROUP_ID
    synced.etcd.put_many({theirs: {}, **{f"{NETWORK_SETS}{number}": {} for number in range(50)}})

    assert "50 of the 59 keys" in synced.resync()["error"]

    synced.heal("--allow-mass-delete")
    assert (synced.etcd.get(theirs), synced.etcd.count(NETWORK_SETS)) == ({}, 0)


def test_a_set_too_large_for_etcd_is_cut_and_reported(site_with_own_etcd):
    site = site_with_own_etcd(flags=["--max-request-bytes=65536"])
    with_addresses(site, many_addresses(5000))
    use(site, "networksets")

    result = site.heal()

    assert 3000 < len(site.etcd.get(SET)["spec"]["nets"]) < 5000
    assert "too large for etcd" in warned_of(result)[GROUP_ID]


@pytest.mark.parametrize(
    ("mode", "count", "is_warned"),
    [("inline", 2000, False), ("inline", 2001, True), ("networksets", 2001, False)],
)
def test_many_inline_addresses_work_and_the_warning_names_the_option(site, mode, count, is_warned):
    policy = with_addresses(site, many_addresses(count))
    use(site, mode)
    site.resync()

    warnings = warned_of(site.resync())

    assert ("address_groups" in warnings.get(site.cloud.groups[0], "")) is is_warned
    holder = site.etcd.get(SET)["spec"] if mode == "networksets" else source(site, policy)
    assert len(holder["nets"]) == count
