"""--dry-run and --check."""

import logging

import pytest

from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID, counts
from networking_calico.tests.rig.keys import ENDPOINTS, POLICIES, SUBNETS

COUNTERS = ("etcd_items", "neutron_items", "correct", "updated", "deleted", "created")
NEW_MAC = "fa:16:3e:99:99:99"


@pytest.fixture
def drifted(synced):
    synced.etcd.delete(SUBNETS + synced.cloud.subnets[0])
    synced.etcd.put(POLICIES + UNKNOWN_ID, {})
    synced.update_port(0, mac_address=NEW_MAC)
    return synced


def test_a_dry_run_writes_nothing_and_counts_as_the_real_run_does(drifted):
    revision = drifted.etcd.revision()

    preview = drifted.resync("--dry-run")

    assert drifted.etcd.revision() == revision
    real = drifted.heal()
    assert (preview["dry_run"], real["dry_run"]) == (True, False)
    for counter in COUNTERS:
        assert counts(preview, counter) == counts(real, counter)


def test_a_dry_run_lists_each_change_with_the_fields_that_differ(drifted, caplog):
    cloud = drifted.cloud
    subnet, policy = SUBNETS + cloud.subnets[0], f"ossg.default.{UNKNOWN_ID}"
    endpoint = drifted.key_of(0).removeprefix(ENDPOINTS)
    mac = {"field": "spec.mac", "old": "fa:16:3e:00:00:00", "new": NEW_MAC}
    caplog.set_level(logging.INFO)

    changes = drifted.resync("--dry-run")["changes"]

    assert list(changes[0]) == ["action", "kind", "name", "neutron_id", "fields"]
    assert [list(change.values()) for change in changes] == [
        ["create", "Subnet", subnet, cloud.subnets[0], []],
        ["delete", "NetworkPolicy", policy, UNKNOWN_ID, []],
        ["update", "WorkloadEndpoint", endpoint, cloud.ports[0], [mac]],
    ]
    assert f"Resync would create Subnet {subnet} in etcd" in caplog.messages
    assert all(" would " in message for message in caplog.messages)


def test_check_exits_3_on_drift_and_0_once_it_is_repaired(drifted):
    revision = drifted.etcd.revision()

    outcome = drifted.command("--check")

    assert (outcome.returncode, len(outcome.result["changes"])) == (3, 3)
    assert drifted.etcd.revision() == revision
    drifted.heal()
    assert drifted.command("--check").returncode == 0


def test_a_dry_run_exits_0_on_drift(drifted):
    assert drifted.command("--dry-run").returncode == 0


def test_a_change_whose_hook_is_in_flight_is_no_drift(synced):
    synced.update_port(0, mac_address=NEW_MAC)
    synced.delete("ports", synced.cloud.ports[1])
    synced.etcd.delete(synced.key_of(2))

    def run_the_hooks(_seconds):
        synced.resync("--port", ",".join(synced.cloud.ports[:2]))

    result = synced.prepare("--check").run(pause=run_the_hooks)

    assert [change["neutron_id"] for change in result["changes"]] == [synced.cloud.ports[2]]


def test_a_port_that_changes_again_and_again_is_no_drift_while_its_hooks_keep_up(synced):
    macs = (f"fa:16:3e:99:99:{number:02}" for number in range(99))
    synced.update_port(0, mac_address=next(macs))

    def run_the_hook_and_change_again(_seconds):
        synced.resync("--port", synced.cloud.ports[0])
        synced.update_port(0, mac_address=next(macs))

    result = synced.prepare("--check").run(pause=run_the_hook_and_change_again)

    assert (result["ok"], result["changes"]) == (True, [])
