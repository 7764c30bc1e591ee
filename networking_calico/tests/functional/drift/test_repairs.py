"""A change that is made in etcd is noticed by the leader, and undone by a server that may."""

import logging
import threading

import pytest

from networking_calico.drift import detect
from networking_calico.etcd.errors import TooLargeError
from networking_calico.mirror.groups import OF_CHANGED_ADDRESSES
from networking_calico.mirror.ports import PORT
from networking_calico.resync.triggers import AutoResyncs
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import (
    CLUSTER_INFORMATION,
    ENDPOINTS,
    FELIX_CONFIGURATION,
    POLICIES,
    SUBNETS,
    V3,
    endpoint_name,
)
from networking_calico.tests.rig.waiting import eventually

OPERATORS_POLICY = f"{V3}/networkpolicies/openstack/default.mine"
STRANGER = {"id": UNKNOWN_ID, "device_id": "vm"}
STRANGERS_KEY = ENDPOINTS + endpoint_name("compute-0", "vm", UNKNOWN_ID)


def allow_all(cloud):
    key = POLICIES + cloud.site.cloud.groups[0]
    policy = cloud.etcd.get(key)
    policy["spec"]["ingress"].append({"action": "Allow"})
    cloud.etcd.put(key, policy)
    return key


def add_strays(cloud, name, count):
    cloud.etcd.put_many({f"{SUBNETS}{name}-{number}": {} for number in range(count)})


@pytest.mark.quick
def test_an_edit_a_deletion_and_a_stray_key_are_put_right_and_logged(led, caplog):
    edited = allow_all(led)
    led.etcd.delete_prefix(ENDPOINTS)
    led.etcd.put(POLICIES + "stray", {})
    led.etcd.put(OPERATORS_POLICY, {})
    caplog.set_level(logging.INFO)

    led.look_and_repair()

    assert "Drift repair updating NetworkPolicy" in caplog.text
    [summary] = [each for each in caplog.messages if "repaired drift" in each]
    assert edited in summary
    assert led.etcd.get(OPERATORS_POLICY) == {}
    led.site.assert_in_sync()


def test_our_fields_of_the_cluster_settings_come_back_beside_the_operators(led):
    theirs = {
        "kind": "FelixConfiguration",
        "spec": {"interfacePrefix": "cali", "bpfEnabled": False},
    }
    led.etcd.put(FELIX_CONFIGURATION, theirs)
    led.etcd.delete(CLUSTER_INFORMATION)

    led.look_and_repair()

    assert led.etcd.get(FELIX_CONFIGURATION)["spec"] == {
        "interfacePrefix": "cali,tap",
        "bpfEnabled": False,
        "endpointReportingEnabled": True,
    }
    assert led.etcd.get(CLUSTER_INFORMATION)["spec"]["clusterType"] == "openstack"


def test_our_own_writes_and_changes_that_are_still_pending_are_no_drift(led):
    led.site.update_port(0, mac_address="fa:16:3e:ff:ff:01")
    led.server.hook(PORT, led.site.cloud.ports[0])
    led.look()
    assert led.states() == {}

    led.site.update_port(0, mac_address="fa:16:3e:ff:ff:02")
    led.server.hook(PORT, led.site.cloud.ports[0])
    led.site.update_port(0, mac_address="fa:16:3e:ff:ff:03")
    led.server.record(PORT, led.site.cloud.ports[0])
    led.look_and_repair()
    led.let_pass(60)

    assert led.etcd.get(led.site.key_of(0))["spec"]["mac"] == "fa:16:3e:ff:ff:02"
    assert led.check()["status"] == "ok"


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_change_made_while_no_server_led_is_found(led, is_compacted, caplog):
    led.resign()
    led.etcd.delete(key := led.site.key_of(0))
    led.marker.advance()
    if is_compacted:
        led.etcd.compact()
    caplog.set_level(logging.INFO)

    led.elect()
    led.look()

    assert led.states() == {key: "wrong"}
    assert caplog.text.count("checks all keys") == is_compacted


def test_too_many_changes_at_once_are_found_by_a_scan(led, monkeypatch):
    monkeypatch.setattr(detect, "MOST_WAITING", 3)

    led.etcd.delete_prefix(ENDPOINTS)
    led.look_and_repair()

    led.site.assert_in_sync()


def test_a_mass_deletion_is_handed_to_the_recovery_resync(led, monkeypatch):
    monkeypatch.setattr(detect, "MOST_DELETED", 3)

    led.etcd.delete_prefix(ENDPOINTS)
    eventually(lambda: led.watcher.step() or led.marker.row.read().resets)

    assert led.check("reset")["status"] == "critical"
    AutoResyncs(led.backends, led.marker, threading.Event()).recover()
    led.site.assert_in_sync()
    assert led.check("reset")["status"] == "ok"
    assert led.marker.row.read().rewound_at == 0

    allow_all(led)
    led.look_and_repair()
    led.site.assert_in_sync()


def test_a_mass_deletion_beside_a_running_stranger_is_repaired_key_by_key(led, monkeypatch):
    """A resync would cut the stranger off."""
    monkeypatch.setattr(detect, "MOST_DELETED", 3)
    Felix(led.etcd, "compute-0").report(STRANGER, "up")

    led.etcd.delete_prefix(ENDPOINTS)
    led.etcd.put(STRANGERS_KEY, {})
    led.look_and_repair()

    assert led.marker.row.read().resets == 0
    assert led.etcd.count(ENDPOINTS) == len(led.site.cloud.ports) + 1


def test_the_checkpoint_does_not_pass_a_change_that_has_yet_to_be_looked_at(led, monkeypatch):
    monkeypatch.setattr(detect, "SETTLE_SECONDS", 3600)
    monkeypatch.setattr(detect, "CHORES_SECONDS", 0)
    led.elect()
    led.marker.advance()
    before_the_edit = led.etcd.revision()
    allow_all(led)
    led.marker.advance()

    eventually(
        lambda: led.watcher.step() or led.marker.row.read().checked_revision >= before_the_edit
    )

    assert led.marker.row.read().checked_revision == before_the_edit


def test_while_nobody_repairs_them_status_names_the_keys_until_they_are_right(led, caplog):
    edited, deleted = allow_all(led), led.site.key_of(0)
    led.etcd.delete(deleted)
    led.look()
    led.let_pass(10)

    check = led.check()
    assert check["status"] == "critical"
    assert check["summary"] == f"keys that differ from Neutron: {edited}, {deleted}"

    # Now that key is right too, although nothing has happened in etcd.
    led.site.delete("ports", led.site.cloud.ports[0])
    led.elect()
    assert led.check()["summary"] == f"keys that differ from Neutron: {edited}"
    assert "Calico driver found drift: keys that differ from Neutron" in caplog.text

    led.site.heal()
    led.look()
    assert led.check()["status"] == "ok"


def test_a_database_that_is_behind_repairs_nothing(led):
    edited = allow_all(led)
    led.look()

    led.database.execute("UPDATE calico_markers SET unrepaired = 'database'")
    led.repair()

    assert {"action": "Allow"} in led.etcd.get(edited)["spec"]["ingress"]


@pytest.mark.quick
def test_an_endpoint_of_no_port_stays_while_felix_reports_its_vm_up(led):
    felix = Felix(led.etcd, "compute-0")
    felix.report(STRANGER, "up")
    led.etcd.put(STRANGERS_KEY, {})

    led.look_and_repair()

    check = led.check()
    assert check["status"] == "critical"
    assert f"Felix reports their VMs up: {STRANGERS_KEY}" in check["summary"]

    felix.withdraw(STRANGER)
    led.let_pass(10)
    led.repair()
    assert led.etcd.get(STRANGERS_KEY) is None


def test_an_endpoint_of_a_disabled_port_goes_although_its_vm_is_up(led):
    key, cloud = led.site.key_of(0), led.site.cloud
    Felix(led.etcd, "compute-0").report({"id": cloud.ports[0], "device_id": cloud.devices[0]}, "up")
    led.site.update_port(0, admin_state_up=False)
    led.etcd.put(key, led.etcd.raw(key))

    led.look_and_repair()

    assert led.etcd.get(key) is None


def test_a_trickle_of_orphans_is_deleted_only_until_there_have_been_many(led):
    add_strays(led, "first", 40)
    led.look_and_repair()
    assert led.etcd.count(SUBNETS + "first") == 0

    add_strays(led, "second", 10)
    edited = allow_all(led)
    led.look_and_repair()
    led.let_pass(7200)
    led.elect()
    led.look_and_repair()

    assert led.etcd.count(SUBNETS + "second") == 10
    assert {"action": "Allow"} not in led.etcd.get(edited)["spec"]["ingress"]
    assert f"have been so many: {SUBNETS}second-0, " in led.check()["summary"]

    led.site.heal()
    led.look()
    add_strays(led, "third", 1)
    led.look_and_repair()
    assert led.etcd.count(SUBNETS + "third") == 0


def test_no_orphan_is_deleted_after_the_guard_has_refused_a_resync(watched):
    add_strays(watched, "another-cloud", 60)
    watched.marker.advance()
    assert "refusing" in watched.site.command().result["error"]
    watched.elect()

    add_strays(watched, "its-newest", 1)
    watched.look_and_repair()

    assert watched.etcd.count(SUBNETS + "its-newest") == 1


def test_a_key_that_keeps_coming_back_is_named_as_a_fight_in_a_few_lines(led, caplog):
    for _ in range(8):
        edited = allow_all(led)
        led.look()
        led.let_pass(60)
        led.repair()

    assert caplog.text.count("repaired drift") == 3
    assert caplog.text.count(f"a fight with another writer, which keeps changing {edited}") == 1
    assert led.check()["status"] == "warning"

    allow_all(led)
    led.look_and_repair()
    assert led.states() == {edited: "wrong"}


def test_any_bytes_in_a_stray_key_are_deleted_and_stay_text_in_the_log(led, caplog):
    led.etcd.ctl("put", SUBNETS + "\udcff\n\x1b🙂", "x")

    led.look_and_repair()

    led.site.assert_in_sync()
    assert all(each.isprintable() for each in caplog.messages)


def test_the_watch_tells_the_check_of_project_names_what_is_written(led):
    led.watcher.follow_renames()
    led.site.keystone.projects["young"] = {"name": "first"}
    led.site.update_port(0, project_id="young")
    led.server.hook(PORT, led.site.cloud.ports[0])
    led.look()
    led.site.keystone.projects["young"] = {"name": "second"}

    led.watcher.follow_renames()

    assert [row["target"] for row in led.server.rows()] == ["young"]


def test_status_warns_when_the_watch_stands_still(led):
    led.database.execute("UPDATE calico_markers SET checked_at = checked_at - 300")

    check = led.check()

    assert check["status"] == "warning"
    assert "no leader has checked etcd's changes for 30" in check["summary"]


def test_a_key_too_long_to_record_is_set_aside_and_the_rest_goes_on(led):
    huge = SUBNETS + "x" * 70_000
    led.etcd.put(huge, {})
    edited = allow_all(led)

    led.look_and_repair()

    assert {"action": "Allow"} not in led.etcd.get(edited)["spec"]["ingress"]
    assert huge[:200] in led.check()["summary"]

    assert led.site.resync()["ok"]
    led.look()
    assert led.check()["status"] == "ok"


def test_a_key_that_cannot_be_read_is_set_aside_and_the_rest_goes_on(led):
    bad, get = SUBNETS + "unreadable", led.backends.store.get

    def get_unless_bad(keys, *args, **options):
        if bad in keys:
            raise TooLargeError("it is too large")
        return get(keys, *args, **options)

    led.backends.store.get = get_unless_bad
    led.etcd.put(bad, {})
    edited = allow_all(led)

    led.look_and_repair()

    assert {"action": "Allow"} not in led.etcd.get(edited)["spec"]["ingress"]
    assert bad in led.check()["summary"]


def test_a_key_whose_fan_out_is_pending_is_no_drift(led, caplog):
    group = led.site.cloud.groups[0]
    led.site.add_address_group(group, UNKNOWN_ID, ["192.0.2.1/32"])
    led.server.record(OF_CHANGED_ADDRESSES, UNKNOWN_ID)
    # The event of the hook's write for the change before.
    led.etcd.put(POLICIES + group, led.etcd.get(POLICIES + group))

    led.look_and_repair()

    assert led.states() == {POLICIES + group: "pending"}
    assert "repaired drift" not in caplog.text
