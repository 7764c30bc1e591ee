"""A resync into an etcd that has no key of any port, whose scan leaves the ports unread."""

import pytest

from networking_calico.tests.functional.resync.deployment import before, counts, warned_of
from networking_calico.tests.rig.keys import ENDPOINTS, MIGRATIONS


def test_it_warns_of_and_counts_what_the_next_resync_does(any_site):
    ports = any_site.seed(ports=6).ports
    any_site.update_port(0, device_owner="network:dhcp")
    any_site.update_binding(1, host="")
    any_site.update_port(2, admin_state_up=False)
    any_site.give_pair(3, "not-an-address")

    rebuild, following = any_site.resync(), any_site.resync()

    assert ports[3] in warned_of(rebuild)
    assert warned_of(rebuild) == warned_of(following)
    assert counts(rebuild, "neutron_items") == counts(following, "neutron_items")
    assert counts(rebuild, "created") == counts(following, "correct")


def test_a_cloud_without_vms_is_in_sync(synced):
    for port in range(4):
        synced.update_port(port, device_owner="network:dhcp")

    assert counts(synced.heal(), "deleted") == [0, 0, 4]
    assert synced.command("--check").returncode == 0


def test_a_migration_that_is_left_alone_in_etcd_is_not_taken_for_stale(synced):
    synced.update_binding(0, profile='{"migrating_to": "compute-9"}')
    synced.heal()
    [migration] = synced.etcd.revisions(MIGRATIONS)
    synced.etcd.delete_prefix(ENDPOINTS)
    start = synced.etcd.revision()

    result = synced.heal()

    assert [counts(result, each)[-1] for each in ("correct", "created", "deleted")] == [1, 5, 0]
    assert synced.etcd.history(migration, start) == []


@pytest.mark.parametrize("host", ["compute-0", "compute-9"], ids=["stays", "moves"])
def test_an_endpoint_that_another_writes_meanwhile_ends_right(site, host):
    port = site.seed().ports[0]
    run = site.prepare()

    def hook():
        site.update_binding(0, host=host)
        assert site.resync("--port", port)["ok"]

    before(run.reconciler, "reconcile", hook)

    assert run.run()["ok"]
    assert site.key_of(0, host) in site.etcd.revisions(ENDPOINTS)
    site.assert_in_sync()
