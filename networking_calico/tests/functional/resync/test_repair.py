"""A full resync: what it repairs, and what it leaves alone."""

import json

import pytest

from networking_calico.tests.functional.resync.deployment import (
    UNKNOWN_ID,
    before,
    counts,
    warned_of,
    writes_to,
)
from networking_calico.tests.rig.keys import (
    CLUSTER_INFORMATION,
    ENDPOINTS,
    FELIX_CONFIGURATION,
    MIGRATIONS,
    POLICIES,
    SUBNETS,
    V3,
)

pytestmark = pytest.mark.quick

FQDN = "openstack.projectcalico.org/fqdn"
IN_EAST = f"{V3}/workloadendpoints/openstack-region-east/"
MIGRATING = json.dumps({"migrating_to": "target"})


def test_what_is_missing_drifted_or_stale_is_repaired_in_one_run(any_site):
    cloud = any_site.seed()
    any_site.heal()
    etcd, drifted = any_site.etcd, any_site.key_of(0)
    endpoint = etcd.get(drifted)
    etcd.put(drifted, {**endpoint, "spec": {**endpoint["spec"], "mac": "00:00:00:00:00:01"}})
    etcd.delete(SUBNETS + cloud.subnets[0])
    etcd.put(POLICIES + UNKNOWN_ID, {})

    result = any_site.heal()

    assert counts(result, "created") == [1, 0, 0]
    assert counts(result, "deleted") == [0, 1, 0]
    assert counts(result, "updated") == [0, 0, 1]
    assert counts(result, "correct") == [1, 3, 3]
    assert counts(result, "etcd_items") == [1, 4, 4]
    assert counts(result, "neutron_items") == [2, 3, 4]
    assert etcd.get(drifted) == endpoint


@pytest.mark.parametrize("junk", ["{", "{}", "[]", "", b"\xff"])
def test_keys_that_hold_junk_are_repaired(synced, junk):
    cloud = synced.cloud
    keys = [SUBNETS + cloud.subnets[0], POLICIES + cloud.groups[0], synced.key_of(0)]
    synced.etcd.put_many(dict.fromkeys([*keys, CLUSTER_INFORMATION], junk))

    assert counts(synced.heal(), "updated") == [1, 1, 1]
    assert synced.etcd.get(CLUSTER_INFORMATION)["spec"]["datastoreReady"] is True


def test_keys_of_ours_that_name_no_object_are_deleted(synced):
    synced.etcd.put_many({ENDPOINTS: "", ENDPOINTS + "a/b": "", ENDPOINTS.encode() + b"\xff": ""})

    assert counts(synced.heal(), "deleted") == [0, 0, 3]


def test_keys_that_are_not_ours_are_untouched(site):
    theirs = {
        f"{V3}/networkpolicies/openstack/allow-ssh": "operator's",
        f"{V3}/networkpolicies/openstack/ossg.defaults": "operator's",
        f"{V3}/workloadendpoints/kube-system/node-k8s-pod-eth0": "Kubernetes'",
        f"{IN_EAST}host-openstack-vm-port": "another region's",
        "/calico/dhcp/v2/no-region/subnet0": "just past our range",
        "/calico/felix/v2/no-region/host/compute-0/status": "Felix's",
        "/registry/x": "Kubernetes'",
    }
    site.etcd.put_many(theirs)
    revisions = site.etcd.revisions()
    site.seed()

    site.heal()

    assert revisions.items() <= site.etcd.revisions().items()


def test_a_policy_that_is_only_spelt_differently_is_no_drift(synced):
    key = POLICIES + synced.cloud.groups[0]
    policy = synced.etcd.get(key)
    policy["spec"]["ingress"].reverse()
    for rule in policy["spec"]["ingress"]:
        rule["protocol"] = str(rule["protocol"])
    synced.etcd.put(key, policy)

    synced.assert_in_sync()


def test_a_stale_endpoint_goes_first_and_any_other_stale_key_last(synced):
    synced.update_binding(0, profile=MIGRATING)
    synced.etcd.wipe()
    order = [SUBNETS, POLICIES, MIGRATIONS, ENDPOINTS]
    synced.etcd.put_many({prefix + "stale": "" for prefix in order})
    run, steps = synced.prepare(), []
    commit = run.store.commit

    def record(writes):
        steps.extend(prefix for prefix in order if writes[0].key.startswith(prefix))
        return commit(writes)

    run.store.commit = record

    assert run.run()["ok"]
    assert steps == [ENDPOINTS, *order, MIGRATIONS, POLICIES, SUBNETS]


def test_a_migration_that_starts_between_the_two_reads_survives(synced):
    def migrate_and_run_the_hook():
        synced.update_binding(0, profile=MIGRATING)
        synced.resync("--port", synced.cloud.ports[0])

    run, start = synced.prepare(), synced.etcd.revision()
    before(run.database, "snapshot", migrate_and_run_the_hook)

    assert run.run()["ok"]

    assert synced.etcd.history(synced.key_of(0), start) == []
    assert synced.etcd.history(synced.key_of(0, "target"), start) == ["PUT"]
    assert synced.etcd.history(synced.key_of(0, "target", MIGRATIONS), start) == ["PUT"]
    synced.assert_in_sync()


def test_a_port_that_is_deleted_after_it_was_read_ends_with_no_endpoint(site):
    cloud = site.seed()
    run, start = site.prepare(), site.etcd.revision()
    before(run.store, "commit", lambda: site.delete("ports", cloud.ports[0]))

    assert run.run()["ok"]

    assert site.etcd.history(site.key_of(0), start) == ["PUT", "DELETE"]


def test_a_lost_race_is_logged_and_the_key_goes_round_again(synced, caplog):
    key = synced.key_of(0)
    synced.etcd.delete_prefix(ENDPOINTS)
    run = synced.prepare()
    before(run.store, "commit", lambda: synced.etcd.put(key, "{}"), writes_to(ENDPOINTS))

    result = run.run()

    assert (counts(result, "created"), counts(result, "updated")) == ([0, 0, 3], [0, 0, 1])
    [warning] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert f"lost a race to create WorkloadEndpoint {key.removeprefix(ENDPOINTS)}" in warning


def test_a_key_that_never_settles_fails_the_run(synced):
    key = synced.key_of(0)
    synced.etcd.delete(key)
    run = synced.prepare()
    commit = run.store.commit

    def always_overtaken(writes):
        synced.etcd.put(key, "{}")
        return commit(writes)

    run.store.commit = always_overtaken

    result = run.run()

    assert not result["ok"]
    assert "still changing" in result["error"]
    assert key in result["error"]


def test_fqdns_stay_when_the_file_with_the_dns_extension_is_left_out(site):
    site.seed()
    site.configure(ml2={"extension_drivers": "dns"})
    site.heal()
    site.configure(ml2={"extension_drivers": None})
    site.update_port(0, mac_address="fa:16:3e:99:99:99")

    result = site.heal()

    assert counts(result, "updated") == [0, 0, 1]
    assert FQDN in site.etcd.get(site.key_of(0))["metadata"]["annotations"]
    [reason] = warned_of(result).values()
    assert "--config-file" in reason


def test_a_region_takes_this_clouds_leftovers_and_leaves_another_clouds(synced):
    theirs = {
        ENDPOINTS + "host-openstack-vm-port": "theirs",
        POLICIES + UNKNOWN_ID: "theirs",
        "/calico/dhcp/v1/subnet/" + UNKNOWN_ID: "theirs",
    }
    synced.etcd.put_many({**theirs, "/calico/dhcp/v1/subnet/" + synced.cloud.subnets[0]: "ours"})
    synced.configure(calico={"openstack_region": "east"})

    result = synced.heal()

    assert (counts(result, "created"), counts(result, "deleted")) == ([2, 3, 4], [1, 3, 4])
    left = map(synced.etcd.dump, (ENDPOINTS, POLICIES, "/calico/dhcp/v1/"))
    assert {key: value for keys in left for key, value in keys.items()} == theirs
    endpoint = synced.etcd.get(synced.key_of(0, prefix=IN_EAST))
    assert endpoint["metadata"]["namespace"] == "openstack-region-east"
    assert synced.etcd.count("/calico/dhcp/v2/region-east/subnet/") == 2


def test_the_cluster_settings_are_merged_into_another_orchestrators(site):
    information = {"clusterGUID": "abc", "clusterType": "k8s", "datastoreReady": False}
    site.etcd.put(CLUSTER_INFORMATION, {"spec": information})
    site.etcd.put(FELIX_CONFIGURATION, {"spec": {"interfacePrefix": "cali", "bpfEnabled": True}})

    site.heal()

    merged = {**information, "clusterType": "k8s,openstack"}
    assert site.etcd.get(CLUSTER_INFORMATION)["spec"] == merged
    assert site.etcd.get(FELIX_CONFIGURATION)["spec"] == {
        "interfacePrefix": "cali,tap",
        "bpfEnabled": True,
        "endpointReportingEnabled": True,
    }


def test_an_edit_of_a_cluster_setting_during_the_run_is_kept(site):
    run, edit = site.prepare(), {"spec": {"bpfEnabled": True}}
    before(run.store, "commit", lambda: site.etcd.put(FELIX_CONFIGURATION, edit))

    assert run.run()["ok"]

    spec = site.etcd.get(FELIX_CONFIGURATION)["spec"]
    assert (spec["bpfEnabled"], spec["interfacePrefix"]) == (True, "tap")
