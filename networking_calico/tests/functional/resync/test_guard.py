"""The delete guard."""

import pytest

from networking_calico.tests.functional.resync.deployment import before, counts
from networking_calico.tests.rig.keys import POLICIES


def add_stale_keys(site, count):
    site.etcd.put_many({f"{POLICIES}stale-{number}": {} for number in range(count)})


def assert_refused_twice(site, text):
    revision = site.etcd.revision()
    for result in (site.resync(), site.resync()):
        assert not result["ok"]
        assert text in result["error"]
    assert site.etcd.revision() == revision


@pytest.fixture
def cloud_of_15_keys(site):
    site.seed(ports=10)
    assert site.resync()["ok"]
    return site


@pytest.mark.quick
def test_an_empty_database_is_refused(cloud_of_15_keys):
    cloud_of_15_keys.database.clear()

    assert_refused_twice(cloud_of_15_keys, "15 of the 15 keys")


def test_another_clouds_database_is_refused_and_nothing_of_it_is_written(
    cloud_of_15_keys, sqlite_database, recording
):
    sqlite_database.execute("DELETE FROM standardattributes")
    sqlite_database.load(recording["rows"])
    cloud_of_15_keys.configure(database={"connection": sqlite_database.url})

    assert_refused_twice(cloud_of_15_keys, "15 of the 15 keys")


@pytest.mark.quick
def test_a_region_that_is_set_by_mistake_is_refused(cloud_of_15_keys):
    cloud_of_15_keys.configure(calico={"openstack_region": "esat"})

    assert_refused_twice(cloud_of_15_keys, "13 of the 13 keys")


@pytest.mark.quick
def test_50_deletes_are_refused_when_they_are_more_than_half(synced):
    add_stale_keys(synced, 50)

    assert_refused_twice(synced, "50 of the 59 keys")


@pytest.mark.quick
def test_49_deletes_go_ahead(synced):
    add_stale_keys(synced, 49)

    assert counts(synced.heal(), "deleted") == [0, 49, 0]


@pytest.mark.parametrize("percent", [85, 100])
def test_the_percentage_is_the_operators_to_raise(synced, percent):
    add_stale_keys(synced, 50)
    synced.configure(calico={"resync_max_delete_percent": percent})

    assert counts(synced.heal(), "deleted") == [0, 50, 0]


def test_100_percent_lets_every_key_go(cloud_of_15_keys):
    cloud_of_15_keys.database.clear()
    cloud_of_15_keys.configure(calico={"resync_max_delete_percent": 100})

    assert counts(cloud_of_15_keys.heal(), "deleted") == [2, 3, 10]


def test_a_scoped_resync_is_not_guarded(cloud_of_15_keys):
    site = cloud_of_15_keys
    site.database.clear()

    result = site.resync("--network", ",".join(site.cloud.networks))

    assert counts(result, "deleted") == [2, 0, 10]


def test_a_dry_run_predicts_the_refusal(cloud_of_15_keys):
    cloud_of_15_keys.database.clear()

    preview = cloud_of_15_keys.resync("--dry-run")

    assert (preview["ok"], len(preview["changes"])) == (False, 15)
    assert preview["error"] == cloud_of_15_keys.resync()["error"]


def test_the_refusal_names_the_causes_and_a_way_on_that_works(cloud_of_15_keys):
    cloud_of_15_keys.database.clear()

    refused = cloud_of_15_keys.command()
    allowed = cloud_of_15_keys.command("--allow-mass-delete")

    assert (refused.returncode, allowed.returncode) == (1, 0)
    for words in ("wrong database", "wrong region", "--allow-mass-delete"):
        assert words in refused.result["error"]
    assert counts(allowed.result, "deleted") == [2, 3, 10]


@pytest.fixture
def cloud_in_east(site):
    site.configure(calico={"openstack_region": "east"})
    site.seed(ports=10)
    assert site.resync()["ok"]
    return site


@pytest.mark.parametrize("region", ["esat", "eas", "east-1", None])
def test_a_region_that_is_mistyped_or_left_out_is_refused(cloud_in_east, region):
    cloud_in_east.configure(calico={"openstack_region": region})

    assert_refused_twice(cloud_in_east, "3 of this cloud's 3 security groups under region 'east'")
    assert cloud_in_east.resync("--dry-run")["error"] == cloud_in_east.resync()["error"]


@pytest.mark.parametrize(("vms", "error"), [(5, "refusing to create 10 keys"), (4, None)])
def test_only_ports_that_call_for_a_key_count_against_a_region(cloud_in_east, vms, error):
    for port in range(vms, 10):
        cloud_in_east.update_port(port, device_owner="network:dhcp")
    cloud_in_east.configure(calico={"openstack_region": "esat"})

    result = cloud_in_east.resync()

    assert (result["error"] and result["error"].partition(",")[0]) == error


def test_a_renamed_region_is_written_when_allowed_and_the_old_keys_stay(cloud_in_east):
    old_keys = cloud_in_east.etcd.revisions()
    cloud_in_east.configure(calico={"openstack_region": "orient"})

    allowed = cloud_in_east.command("--allow-mass-delete")

    assert counts(allowed.result, "created") == [2, 3, 10]
    cloud_in_east.assert_in_sync()
    assert old_keys.items() <= cloud_in_east.etcd.revisions().items()


def test_another_cloud_in_another_region_does_not_stop_a_rebuild(site):
    west = POLICIES.replace("/openstack/", "/openstack-region-west/")
    site.etcd.put_many({f"{west}{number}": {} for number in range(9)})
    site.seed(ports=10)

    assert counts(site.heal(), "created") == [2, 3, 10]


def test_a_second_resync_that_is_ahead_is_not_taken_for_another_region(site):
    site.configure(calico={"openstack_region": "east"})
    site.seed(ports=10)
    slow = site.prepare()
    before(slow.store, "list_keys", site.heal)

    result = slow.run()

    assert (result["ok"], counts(result, "created")) == (True, [0, 0, 0])
