"""A resync of more than one page."""

import logging
import threading

import pytest

from networking_calico.tests.functional.resync.deployment import (
    UNKNOWN_ID,
    before,
    counts,
    writes_to,
)
from networking_calico.tests.rig.keys import (
    CLUSTER_INFORMATION,
    ENDPOINTS,
    FELIX_CONFIGURATION,
    POLICIES,
)
from networking_calico.util.errors import UnavailableError

# More than a page of a scan, and than three of the reconciler.
PORTS = 2800


@pytest.fixture
def large(site):
    site.seed(PORTS)
    return site


def test_drift_on_every_page_is_found_and_each_key_is_counted_once(any_site):
    any_site.seed(PORTS)
    assert counts(any_site.resync(), "created") == [2, 3, PORTS]
    any_site.database.execute("UPDATE networks SET name = 'renamed' WHERE name = 'network-0'")
    any_site.etcd.delete(any_site.key_of(1))
    any_site.etcd.put(any_site.key_of(3, "old-host"), {})

    preview, result = any_site.resync("--dry-run"), any_site.heal()

    for each in (preview, result):
        endpoints = each["phases"]["endpoints"]
        assert (endpoints["etcd_items"], endpoints["neutron_items"]) == (PORTS, PORTS)
        assert [endpoints[name] for name in ("correct", "updated", "created", "deleted")] == [
            *(PORTS // 2 - 1, PORTS // 2, 1, 1)
        ]


def test_policies_come_before_every_endpoint_and_the_settings_after_every_delete(large):
    large.etcd.put(POLICIES + UNKNOWN_ID, {})

    assert large.resync()["ok"]

    policies, endpoints = (large.etcd.revisions(each).values() for each in (POLICIES, ENDPOINTS))
    assert max(policies) < min(endpoints)
    assert large.etcd.history(POLICIES + UNKNOWN_ID, max(endpoints)) == ["DELETE"]
    assert large.etcd.revisions()[CLUSTER_INFORMATION] == large.etcd.revision()


def test_a_resync_that_stops_early_does_not_let_a_waiting_felix_start(large):
    def fail():
        raise UnavailableError("one write failed")

    run = large.prepare()
    before(run.store, "commit", fail, writes_to(ENDPOINTS))

    result = run.run()

    assert (result["error"], list(result["phases"])) == ("one write failed", ["subnets", "policy"])
    assert [large.etcd.get(key) for key in (CLUSTER_INFORMATION, FELIX_CONFIGURATION)] == [None] * 2


def test_a_cause_that_touches_every_page_is_one_warning(large, caplog):
    large.keystone.fail_with(503)
    caplog.set_level(logging.WARNING)

    [warning] = large.resync()["warnings"]

    assert warning["reason"].endswith(f"(and {PORTS - 1} more ports)")
    assert caplog.text.count("project labels stay") == 1


def test_a_failed_read_of_neutron_leaves_no_scan_running(synced, mariadb):
    run, neutron_has_failed = synced.prepare(), threading.Event()
    scan, snapshot = run.store.scan, run.database.snapshot

    def endless(*args):
        neutron_has_failed.wait()
        while True:
            yield from scan(*args)

    def failing():
        mariadb.kill()
        neutron_has_failed.set()
        return snapshot()

    run.store.scan, run.database.snapshot = endless, failing
    threads_before = set(threading.enumerate())

    assert "database" in run.run()["error"]

    for thread in set(threading.enumerate()) - threads_before:
        thread.join(60)
        assert not thread.is_alive()
