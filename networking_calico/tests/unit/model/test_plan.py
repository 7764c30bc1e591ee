import json
import re

import pytest

from networking_calico.mirror.cluster_settings import plan_settings
from networking_calico.model import plan
from networking_calico.model.endpoints import EndpointTranslator
from networking_calico.model.keys import SETTINGS
from networking_calico.model.plan import Action, Code, Outcome, Sides
from networking_calico.model.qos import QosOptions
from networking_calico.model.resources import Stored
from networking_calico.tests.rig.keys import CLUSTER_INFORMATION, FELIX_CONFIGURATION
from networking_calico.tests.unit.samples import KEYSPACE, PORT, endpoint_of, stored, translate_port

ENDPOINT = endpoint_of(PORT)
KEY = ENDPOINT.etcd_key.key
OTHER = PORT._replace(id="other")
MIGRATING = PORT._replace(migrating_to="host-2")


def plan_ports(ports, in_etcd):
    translate = EndpointTranslator(KEYSPACE, QosOptions(), None, {})
    records = {port.id: port for port in ports}
    return plan.plan_objects("port", Sides(records, in_etcd), translate, KEYSPACE)


def actions(planned):
    return [(change.action, change.etcd_key.key) for change in planned.changes]


def test_what_is_missing_is_created_and_what_neutron_lacks_is_deleted():
    gone = endpoint_of(PORT._replace(id="gone"))

    planned = plan_ports([PORT, OTHER], stored(ENDPOINT, gone))

    assert planned.correct == (KEY,)
    assert actions(planned) == [
        (Action.CREATE, endpoint_of(OTHER).etcd_key.key),
        (Action.DELETE, gone.etcd_key.key),
    ]
    assert planned.counts["port"] == plan.Counts(etcd_items=2, neutron_items=2, correct=1)


def test_an_update_names_its_fields_and_keeps_the_uid():
    in_etcd = stored(ENDPOINT)

    [change] = plan_ports([PORT._replace(mac="fa:16:3e:00:00:02")], in_etcd).changes

    assert (change.action, change.old) == (Action.UPDATE, in_etcd[KEY])
    assert change.differences == (("spec.mac", "fa:16:3e:00:00:01", "fa:16:3e:00:00:02"),)
    assert change.new == change.old.value.replace(b"00:00:01", b"00:00:02")


@pytest.mark.parametrize("junk", [b"{", b"{}", b"[]"])
def test_junk_is_repaired_in_one_go(junk):
    [change] = plan_ports([PORT], {KEY: Stored(junk, 7)}).changes

    assert plan_ports([PORT], {KEY: Stored(change.new, 8)}).correct == (KEY,)


@pytest.mark.parametrize("change", [{"host": ""}, {"fixed_ips": ()}], ids=str)
def test_a_port_without_an_endpoint_is_no_drift(change):
    assert plan_ports([PORT._replace(**change)], {}) == Outcome({"port": plan.Counts()})


def test_a_port_that_can_no_longer_be_named_loses_its_endpoint_and_is_reported():
    planned = plan_ports([PORT._replace(device_id="a/b"), OTHER], stored(ENDPOINT))

    assert actions(planned)[1:] == [(Action.DELETE, KEY)]
    assert [(each.object_type, each.id) for each in planned.notices] == [("port", PORT.id)]


def test_the_end_of_a_migration_leaves_the_running_side_alone():
    [source, target, migration], _ = translate_port(MIGRATING)

    planned = plan_ports([PORT._replace(host="host-2")], stored(source, target, migration))

    assert planned.correct == (target.etcd_key.key,)
    assert actions(planned) == [(Action.DELETE, KEY), (Action.DELETE, migration.etcd_key.key)]


def test_an_object_that_meets_a_bug_keeps_all_its_keys_and_the_others_go_on():
    made, _ = translate_port(MIGRATING)
    in_etcd = stored(*made, endpoint_of(PORT._replace(id="gone")))

    planned = plan_ports([PORT._replace(mac=None), OTHER], in_etcd)

    assert [(change.action, change.etcd_key.owner) for change in planned.changes] == [
        (Action.CREATE, "other"),
        (Action.DELETE, "gone"),
    ]
    [bug] = planned.notices
    assert bug.code is Code.BUG
    assert (bug.id, "TypeError" in bug.reason) == (PORT.id, True)
    assert planned.counts["port"].etcd_items == len(in_etcd)


def merge(key, document):
    """Return the setting as it would be written, or None if it is left alone."""
    in_etcd = {} if document is None else {key: Stored(json.dumps(document).encode(), 7)}
    changes = plan_settings(Sides({}, in_etcd, [key]), KEYSPACE).changes
    return json.loads(changes[0].new) if changes else None


def test_a_new_cluster_gets_both_settings():
    felix, information = (merge(key, None) for key in SETTINGS)

    assert (felix["kind"], information["kind"]) == ("FelixConfiguration", "ClusterInformation")
    assert felix["metadata"].keys() == {"name", "uid", "creationTimestamp"}
    assert felix["spec"] == {"endpointReportingEnabled": True, "interfacePrefix": "tap"}
    assert re.fullmatch("[0-9a-f]{32}", information["spec"].pop("clusterGUID"))
    assert information["spec"] == {"clusterType": "openstack", "datastoreReady": True}


@pytest.mark.parametrize(
    ("key", "spec", "added"),
    [
        (
            FELIX_CONFIGURATION,
            {"endpointReportingEnabled": False, "interfacePrefix": "cali,taps", "bpfEnabled": True},
            {"endpointReportingEnabled": True, "interfacePrefix": "cali,taps,tap"},
        ),
        (
            CLUSTER_INFORMATION,
            {"clusterGUID": "theirs", "clusterType": "k8s,bgp", "datastoreReady": False},
            {"clusterType": "k8s,bgp,openstack"},
        ),
    ],
    ids=["felix", "information"],
)
def test_a_merge_adds_what_we_need_once_and_keeps_all_else(key, spec, added):
    metadata = {"name": "default", "labels": {"owner": "k8s"}, "generation": 3}
    theirs = {**merge(key, None), "metadata": metadata, "spec": spec, "status": {}}

    merged = merge(key, theirs)

    assert merged == {**theirs, "spec": {**spec, **added}}
    assert merge(key, merged) is None


@pytest.mark.parametrize(
    "junk",
    [[], {}, {"metadata": {"uid": "u"}, "spec": {"clusterGUID": 7, "clusterType": 7}}],
    ids=str,
)
def test_a_broken_setting_is_made_whole(junk):
    merged = merge(CLUSTER_INFORMATION, junk)

    assert (merged["kind"], merged["metadata"]["name"]) == ("ClusterInformation", "default")
    assert (len(merged["spec"]["clusterGUID"]), merged["spec"]["clusterType"]) == (32, "openstack")
