"""`calico-neutron forget`."""

import pytest

from networking_calico.tests.functional.pairing.conftest import ask
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import ELECTION_KEY

PORT = {"id": "p", "device_id": "d"}


@pytest.fixture
def forget(production, capsys):
    return lambda *args: ask(production.write_conf(), capsys, "forget", *args)


def test_a_retired_host_is_previewed_and_then_goes_alone(production, forget):
    etcd, retired = production.etcd, Felix(production.etcd, "old")
    Felix(etcd, "old-2").report(PORT, "up")
    etcd.put(production.key_of(0, "old-2"), {})
    others = etcd.revisions()
    etcd.put(production.key_of(0, "old"), {})
    retired.report(PORT, "up")
    keys = [production.key_of(0, "old"), retired.status_key(PORT)]

    assert forget("--host", " old ") == (0, {"deleted": False, "keys": keys})
    assert etcd.count() == len(others) + 2
    assert forget("--host", "old", "--delete") == (0, {"deleted": True, "keys": keys})
    assert etcd.revisions() == others
    assert forget("--host", "old")[0] == 2


def test_what_is_in_use_is_refused(production, forget):
    Felix(production.etcd, "alive").heartbeat()
    Felix(production.etcd, "there", "felix").heartbeat()
    production.etcd.put(ELECTION_KEY.replace("no-region", "region-led"), "control:1")
    before = production.etcd.revision()

    for flags, words in {
        ("--host", "alive"): "Felix is alive",
        ("--host", production.cloud.hosts[0]): "Neutron has ports",
        ("--region", "felix"): "Felix is alive",
        ("--region", "led"): "control:1",
        ("--no-region",): "own region",
    }.items():
        code, error = forget(*flags, "--delete")
        assert code == 1, error
        assert words in error, error
    assert forget("--region", "a/b")[0] == 3
    assert production.etcd.revision() == before


def test_a_renamed_region_goes_only_once_the_new_one_has_been_written(production, forget):
    production.etcd.wipe()
    production.configure(calico={"openstack_region": "east"})
    assert production.resync()["ok"]
    Felix(production.etcd, "host", "east").report(PORT, "up")
    production.configure(calico={"openstack_region": "east-1"})
    assert "run calico-resync" in forget("--region", "east", "--delete")[1]
    assert production.resync("--allow-mass-delete")["ok"]

    assert forget("--region", "east", "--delete")[0] == 0

    assert [key for key in production.etcd.revisions() if "region-east/" in key] == []
    production.assert_in_sync()


def test_the_keys_from_before_regions_go_once_the_cloud_has_a_region(production, forget):
    Felix(production.etcd, "host").report(PORT, "up")
    production.configure(calico={"openstack_region": "east"})
    assert production.resync("--allow-mass-delete")["ok"]

    assert forget("--no-region", "--delete")[0] == 0

    assert [key for key in production.etcd.revisions() if "no-region" in key] == []
    for table in ("calico_markers", "calico_resyncs"):
        assert not production.database.execute(
            f"SELECT 1 FROM {table} WHERE namespace = 'openstack'"
        )
    production.assert_in_sync()


def test_an_older_database_may_not_say_what_is_retired(production, copy, capsys, no_watch):
    Felix(production.etcd, "newer").report(PORT, "up")

    code, error = ask(copy.write_conf(), capsys, "forget", "--host", "newer", "--delete")

    assert code == 1
    assert "older than etcd" in error
