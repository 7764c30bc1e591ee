"""An etcd that fails, or has tighter limits than usual."""

import contextlib

import pytest

from networking_calico.etcd import wire
from networking_calico.etcd.errors import TooLargeError
from networking_calico.tests.functional.resync.deployment import (
    UNKNOWN_ID,
    before,
    counts,
    warned_of,
    writes_to,
)
from networking_calico.tests.rig.etcd_client import EtcdError
from networking_calico.tests.rig.keys import ENDPOINTS, POLICIES

LONG_ENOUGH = 120


@pytest.fixture
def cluster(site_with_own_etcd):
    site = site_with_own_etcd(members=3)
    site.configure(calico={"etcd_endpoints": site.etcd.urls})
    site.seed(300)
    return site


def test_a_run_goes_on_when_its_member_is_killed(cluster):
    run = cluster.prepare(retry_seconds=LONG_ENOUGH)
    before(run.store, "commit", cluster.etcd.members[0].kill, writes_to(ENDPOINTS))

    assert run.run()["ok"]

    assert cluster.etcd.count(ENDPOINTS) == 300
    cluster.assert_in_sync()


def test_a_run_that_loses_the_quorum_says_so_and_the_next_one_finishes(cluster):
    def lose_the_quorum():
        for member in cluster.etcd.members[1:]:
            member.kill()

    run = cluster.prepare()
    before(run.store, "commit", lose_the_quorum, writes_to(ENDPOINTS))

    result = run.run()

    assert not result["ok"]
    assert "quorum" in result["error"]
    cluster.etcd.start()
    assert cluster.prepare(retry_seconds=LONG_ENOUGH).run()["ok"]
    assert cluster.etcd.count(ENDPOINTS) == 300


def test_a_silent_etcd_is_given_up_on_after_the_timeout(site):
    site.configure(calico={"etcd_timeout": 1})
    site.etcd.pause()

    assert "timed out" in site.resync()["error"]


def test_a_run_rides_out_a_restart(synced):
    synced.etcd.delete(synced.key_of(0))
    run = synced.prepare(retry_seconds=LONG_ENOUGH)

    def restart():
        synced.etcd.kill()
        synced.etcd.members[0].launch()

    before(run.store, "commit", restart)

    assert counts(run.run(), "created") == [0, 0, 1]


def refuse_pages_of_more_than_two(client):
    """An older etcd's gateway refuses a large reply."""
    call = client.call

    def refusing(method, request):
        if request.get("limit", 0) > 2:
            raise TooLargeError("larger than max")
        return call(method, request)

    client.call = refusing


def test_pages_shrink_until_they_fit(synced):
    run = synced.prepare()
    refuse_pages_of_more_than_two(run.client)

    assert counts(run.run(), "correct") == [2, 3, 4]


def test_a_compaction_between_two_pages_starts_the_read_again(synced):
    def damage_and_compact():
        synced.etcd.delete(min(synced.etcd.dump(ENDPOINTS)))
        synced.etcd.compact()

    def is_second_page(_method, request):
        return "limit" in request and wire.key_of(request).endswith("\0")

    run = synced.prepare()
    refuse_pages_of_more_than_two(run.client)
    before(run.client, "call", damage_and_compact, is_second_page)

    result = run.run()

    assert (counts(result, "correct"), counts(result, "created")) == ([2, 3, 3], [0, 0, 1])


def test_a_full_quota_is_named_with_its_cure_and_a_preview_still_works(site_with_own_etcd):
    site = site_with_own_etcd(flags=["--quota-backend-bytes=2000000"])
    site.seed(groups=1, rules_per_group=200)
    with contextlib.suppress(EtcdError):
        while True:
            site.etcd.put("/filler", bytes(200_000))

    assert "etcdctl alarm disarm" in site.resync()["error"]
    assert counts(site.resync("--dry-run"), "created")[1:] == [1, 4]

    site.etcd.delete("/filler")
    site.etcd.compact()
    site.etcd.ctl("--command-timeout=120s", "defrag")
    site.etcd.ctl("--command-timeout=120s", "alarm", "disarm")
    site.heal()


def test_batches_shrink_to_a_lower_limit_on_operations(site_with_own_etcd):
    site = site_with_own_etcd(flags=["--max-txn-ops=5"])
    cloud = site.seed(150)

    assert counts(site.heal(), "created") == [2, 3, 150]
    assert counts(site.resync("--network", cloud.networks[0]), "correct") == [1, 0, 75]


@pytest.mark.parametrize(
    ("flags", "addresses_per_rule"),
    [([], 800), (["--max-request-bytes=65536"], 35)],
    ids=["default limit", "lower limit"],
)
def test_a_policy_too_large_is_cut_and_stays_so(site_with_own_etcd, flags, addresses_per_rule):
    site = site_with_own_etcd(flags=flags)
    large, small = site.seed(100, groups=2, rules_per_group=50).groups
    site.database.execute(
        "UPDATE securitygrouprules SET ethertype = 'IPv6', remote_ip_prefix = NULL"
    )
    addresses = [f"2001:db8{':ffff' * 5}:{n:x}/128" for n in range(addresses_per_rule)]
    site.add_address_group(large, UNKNOWN_ID, addresses)

    result = site.heal()

    def rules_of(group):
        spec = site.etcd.get(POLICIES + group)["spec"]
        return len(spec["ingress"] + spec["egress"])

    assert counts(result, "created") == [2, 2, 100]
    assert 25 < rules_of(large) < rules_of(small) == 50
    assert any(each["id"] == large and "too large" in each["reason"] for each in result["warnings"])


def test_a_policy_that_is_right_is_not_cut_because_another_is_too_large(site_with_own_etcd):
    site = site_with_own_etcd()
    first, _ = site.seed(groups=2, rules_per_group=300).groups
    site.heal()
    site.etcd.members[0].command.append("--max-request-bytes=20000")
    site.etcd.restart()
    site.etcd.delete(POLICIES + first)

    result = site.heal()

    assert (counts(result, "created"), counts(result, "updated")) == ([0, 1, 0], [0, 0, 0])
    assert list(warned_of(result)) == [first]
