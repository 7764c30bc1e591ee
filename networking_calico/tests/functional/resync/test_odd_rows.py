"""Rows that Neutron's tables can hold, however odd, read through real SQL."""

import json
import logging
import re

import pytest

from networking_calico.model.keys import CLUSTER_INFORMATION_KEY
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID, counts, warned_of
from networking_calico.tests.rig.keys import ENDPOINTS, MIGRATIONS, POLICIES

LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?)?")


def test_ports_that_are_not_running_anywhere_lose_their_endpoints(any_site):
    cloud = any_site.seed(ports=7)
    any_site.heal()
    any_site.update_binding(0, host="")
    any_site.update_binding(1, status="INACTIVE")
    any_site.database.execute(
        "DELETE FROM ml2_port_bindings WHERE port_id = :id", id=cloud.ports[2]
    )
    any_site.database.execute("DELETE FROM ipallocations WHERE port_id = :id", id=cloud.ports[3])
    any_site.update_port(4, admin_state_up=False)
    any_site.update_port(5, device_owner="network:dhcp")

    any_site.heal()

    assert list(any_site.etcd.dump(ENDPOINTS)) == [any_site.key_of(6)]


def test_a_profile_that_names_no_other_host_is_no_migration(any_site):
    any_site.seed(ports=5)
    targets = (None, 7, "compute-2")
    profiles = [*(json.dumps({"migrating_to": target}) for target in targets), "{not json", "[]"]
    for port, profile in enumerate(profiles):
        any_site.update_binding(port, profile=profile)

    any_site.heal()

    assert (any_site.etcd.count(ENDPOINTS), any_site.etcd.count(MIGRATIONS)) == (5, 0)


def test_an_inactive_binding_that_still_says_migrating_to_is_ignored(synced):
    binding = {
        "port_id": synced.cloud.ports[0],
        "host": "old",
        "status": "INACTIVE",
        "vif_type": "unbound",
        "profile": json.dumps({"migrating_to": "elsewhere"}),
    }
    synced.database.insert("ml2_port_bindings", [binding])

    synced.assert_in_sync()


def test_any_name_gives_valid_labels_and_one_log_line_for_each_change(any_site, caplog):
    names = ["сеть 网络 شبكة", "", None, "n" * 255, 'it\'s "quoted"', "two\nlines"]
    cloud = any_site.seed(ports=len(names), networks=len(names), groups=len(names))
    any_site.heal()
    for table, ids in (("networks", cloud.networks), ("securitygroups", cloud.groups)):
        for each, name in zip(ids, names, strict=True):
            sql = f"UPDATE {table} SET name = :name WHERE id = :id"
            any_site.database.execute(sql, id=each, name=name)
    caplog.set_level(logging.INFO)

    any_site.heal()

    for endpoint in any_site.etcd.dump(ENDPOINTS).values():
        assert all(map(LABEL_VALUE.fullmatch, endpoint["metadata"]["labels"].values()))
    lines = [line for line in caplog.messages if line.startswith("Resync updating")]
    assert [line.count("\n") for line in lines] == [0] * len(names)


def test_a_device_id_that_cannot_be_named_loses_its_endpoint_and_is_reported(synced):
    synced.update_port(0, device_id="a/b")

    result = synced.heal()

    assert synced.etcd.count(ENDPOINTS) == 3
    assert "'a/b'" in warned_of(result)[synced.cloud.ports[0]]


def test_a_device_id_cannot_forge_a_log_line(synced, caplog):
    synced.update_port(0, device_id="é\nResync deleting everything")
    caplog.set_level(logging.INFO)

    assert counts(synced.heal(), "created") == [0, 0, 1]

    assert "é\\nResync" in caplog.text
    assert not any("\n" in message for message in caplog.messages)


def test_only_single_addresses_other_than_the_ports_own_are_allowed_ips(synced):
    port = synced.cloud.ports[0]
    for address in ("10.250.0.0/24", "10.251.0.9/32", "10.0.0.2"):
        synced.give_pair(0, address)

    result = synced.heal()

    spec = synced.etcd.get(synced.key_of(0))["spec"]
    assert spec["ipNetworks"] == ["10.0.0.2/32", "10.251.0.9/32"]
    assert spec["allowedIps"] == ["10.251.0.9/32"]
    assert "10.250.0.0/24" in warned_of(result)[port]


def test_port_security_is_on_unless_a_row_turns_it_off(synced):
    ports = synced.cloud.ports
    synced.update_port(0, "portsecuritybindings", port_security_enabled=False)
    synced.database.execute("DELETE FROM portsecuritybindings WHERE port_id = :id", id=ports[1])

    result = synced.heal()

    assert synced.etcd.get(synced.key_of(0))["spec"]["profiles"] == ["projectcalico-default-allow"]
    assert "profiles" not in synced.etcd.get(synced.key_of(1))["spec"]
    assert list(warned_of(result)) == [ports[0]]


def test_a_port_with_no_project_has_an_endpoint(synced):
    synced.update_port(0, project_id=None)

    assert counts(synced.heal(), "updated") == [0, 0, 1]


@pytest.mark.parametrize(
    ("protocol", "low", "high", "criteria"),
    [
        ("0", None, None, {}),
        ("1", 8, None, {"protocol": "ICMP", "icmp": {"type": 8}}),
        ("tcp", 22, 22, {"protocol": 6, "destination": {"ports": [22]}}),
    ],
)
def test_a_rule_with_null_columns_is_translated(site, protocol, low, high, criteria):
    [group] = site.seed(groups=1, rules_per_group=1).groups
    site.database.execute(
        "UPDATE securitygrouprules SET protocol = :protocol, port_range_min = :low, "
        "port_range_max = :high, remote_group_id = NULL",
        protocol=protocol,
        low=low,
        high=high,
    )

    site.heal()

    rules = site.etcd.get(POLICIES + group)["spec"]["ingress"]
    assert rules == [{"action": "Allow", "ipVersion": 4, **criteria}]


def test_a_rule_follows_its_address_group_and_admits_nobody_once_that_is_empty(any_site):
    [group] = any_site.seed(groups=1, rules_per_group=1).groups
    any_site.add_address_group(group, UNKNOWN_ID, ["192.0.2.0/24", "2001:db8::/64"])
    any_site.heal()
    [rule] = any_site.etcd.get(POLICIES + group)["spec"]["ingress"]
    assert rule["source"] == {"nets": ["192.0.2.0/24"]}

    any_site.database.execute("DELETE FROM address_associations")
    any_site.heal()

    assert any_site.etcd.get(POLICIES + group)["spec"]["ingress"] == []


BAD_ROWS = {
    "a port with no network": "UPDATE ports SET network_id = 'gone' WHERE id = '{}'",
    "a member of no group": "INSERT INTO securitygroupportbindings VALUES ('{}', 'gone')",
    "a MAC that is none": "UPDATE ports SET mac_address = 'none' WHERE id = '{}'",
}


@pytest.mark.parametrize("bad_row", BAD_ROWS)
def test_a_port_with_a_bad_row_keeps_its_key_and_is_named_and_the_rest_is_written(synced, bad_row):
    bad, stored = synced.cloud.ports[0], synced.etcd.raw(synced.key_of(0))
    synced.database.execute_unchecked(BAD_ROWS[bad_row].format(bad))
    synced.update_port(1, admin_state_up=False)

    result = synced.resync()

    assert bad in result["error"]
    assert synced.etcd.raw(synced.key_of(0)) == stored
    assert synced.etcd.get(synced.key_of(1)) is None
    assert bad in synced.resync("--port", bad)["error"]

    synced.etcd.wipe()
    assert bad in synced.resync()["error"]
    assert set(synced.etcd.dump(ENDPOINTS)) == {synced.key_of(2), synced.key_of(3)}
    assert synced.etcd.count(POLICIES) == 3
    assert synced.etcd.get(CLUSTER_INFORMATION_KEY)["spec"]["datastoreReady"]


def test_the_keys_of_many_bad_ports_do_not_set_off_the_delete_guard(site):
    cloud = site.seed(ports=120)
    site.heal()
    site.database.execute_unchecked(f"DELETE FROM networks WHERE id = '{cloud.networks[0]}'")
    site.update_port(1, admin_state_up=False)

    result = site.resync()

    assert "left 60 Neutron objects as they were" in result["error"]
    assert site.etcd.count(ENDPOINTS) == 119


def test_the_preview_says_why_a_disabled_network_takes_its_vms_offline(synced):
    network = synced.cloud.networks[0]
    synced.database.execute("UPDATE networks SET admin_state_up = 0 WHERE id = :id", id=network)

    result = synced.resync("--dry-run")

    offline = synced.cloud.ports[::2]
    assert {(each["action"], each["neutron_id"]) for each in result["changes"]} == {
        ("delete", port) for port in offline
    }
    reason = f"it has no endpoint: its network {network} is disabled"
    assert warned_of(result) == dict.fromkeys(offline, reason)
