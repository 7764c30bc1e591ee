"""A resync into an etcd that has no key of any port, whose scan leaves the ports unread."""

import pytest

from networking_calico.reconciler.scope import PAGE_SIZE
from networking_calico.tests.functional.resync.deployment import before, counts, warned_of
from networking_calico.tests.rig.keys import ENDPOINTS, POLICIES, SUBNETS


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


def test_the_guard_does_not_take_migrations_without_endpoints_for_stale(site):
    site.seed(ports=10)
    site.database.execute("UPDATE ml2_port_bindings SET profile = :p", p='{"migrating_to": "new"}')
    site.heal()
    for prefix in (SUBNETS, POLICIES, ENDPOINTS):
        site.etcd.delete_prefix(prefix)

    result = site.heal()

    assert [counts(result, each)[-1] for each in ("correct", "created", "deleted")] == [10, 20, 0]


@pytest.mark.parametrize("host", ["compute-0", "compute-9"], ids=["stays", "moves"])
def test_an_endpoint_that_another_writes_meanwhile_ends_right(site, host):
    port = site.seed().ports[0]
    run = site.prepare()

    def hook():
        site.update_binding(0, host=host)
        assert site.resync("--port", port)["ok"]

    before(run.store, "commit", hook)

    assert run.run()["ok"]
    assert site.key_of(0, host) in site.etcd.revisions(ENDPOINTS)
    site.assert_in_sync()


@pytest.mark.parametrize("host", ["compute-0", "compute-9"], ids=["stays", "moves"])
def test_in_a_large_one_an_endpoint_that_was_made_after_the_scan_ends_right(site, host):
    """Its keys are not read again before they are created."""
    port = site.seed(ports=PAGE_SIZE + 1).ports[0]
    run = site.prepare()

    def write_it_and_then_change_it():
        site.update_binding(0, host=host)
        assert site.resync("--port", port)["ok"]
        site.give_pair(0, "192.0.2.7")

    before(run.store, "commit", write_it_and_then_change_it)

    assert run.run()["ok"]
    assert site.etcd.get(site.key_of(0, host))["spec"]["allowedIps"] == ["192.0.2.7/32"]
    site.assert_in_sync()
