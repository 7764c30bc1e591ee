"""Large changes are kept away from small ones, and a large value is not rewritten at once."""

import time

from networking_calico.mirror.groups import GROUP
from networking_calico.mirror.ports import OF_NETWORK, PORT
from networking_calico.model.plan import Target
from networking_calico.pending.table import Lane, new_row
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID
from networking_calico.tests.rig.keys import ENDPOINTS, NETWORK_NAME, POLICIES
from networking_calico.tests.rig.seed import many_addresses


def network_names(site):
    return {each["metadata"]["labels"][NETWORK_NAME] for each in site.etcd.dump(ENDPOINTS).values()}


def test_a_small_fan_out_is_written_by_its_hook(synced, server_on):
    synced.database.execute("UPDATE networks SET name = 'new'")
    server = server_on(synced)

    server.hook(OF_NETWORK, *synced.cloud.networks)

    assert (network_names(synced), server.rows()) == ({"new"}, [])


def test_a_large_fan_out_is_left_to_a_worker_and_repeats_merge(site, server_on):
    [network] = site.seed(1000, networks=1).networks
    server = server_on(site)

    for _ in range(2):
        server.hook(OF_NETWORK, network)
    server.work(Lane.SMALL)
    assert (site.etcd.count(ENDPOINTS), len(server.rows())) == (0, 1000)

    server.work(Lane.LARGE)
    assert (site.etcd.count(ENDPOINTS), server.rows()) == (1000, [])


def test_a_request_that_changes_many_ports_directly_is_large_too(site, server_on):
    ports = site.seed(501).ports
    server = server_on(site)

    server.hook(PORT, *ports)

    assert (site.etcd.count(ENDPOINTS), {row["large"] for row in server.rows()}) == (0, {True})


def test_a_large_policy_is_measured_but_not_read_by_its_hook(any_site, server_on):
    large, small = any_site.seed(groups=2, rules_per_group=40).groups
    any_site.add_address_group(large, UNKNOWN_ID, many_addresses(200))
    server = server_on(any_site)

    server.hook(GROUP, large, small)

    assert list(any_site.etcd.dump(POLICIES)) == [POLICIES + small]
    assert [(row["target"], bool(row["large"])) for row in server.rows()] == [(large, True)]
    server.work(Lane.LARGE)
    assert (any_site.etcd.count(POLICIES), server.rows()) == (2, [])


def test_a_large_policy_is_rewritten_at_once_and_then_after_15_s_at_most(site, server_on):
    busy, other = site.seed(groups=2, projects=1, rules_per_group=40).groups
    site.add_address_group(busy, UNKNOWN_ID, many_addresses(200))
    site.add_address_group(other, UNKNOWN_ID[:-1] + "1", many_addresses(200))
    server = server_on(site)

    def is_written_at_once(group):
        site.etcd.delete(POLICIES + group)
        server.hook(GROUP, group)
        server.work(Lane.LARGE, after=0)
        return site.etcd.raw(POLICIES + group) is not None

    assert is_written_at_once(busy)
    assert not is_written_at_once(busy)
    assert is_written_at_once(other)
    [row] = server.rows()
    assert row["target"] == busy
    assert row["due_at"] <= time.time() + 15


def test_a_revocation_does_not_wait_behind_another_projects_many_large_policies(site, server_on):
    *floods, modest = site.seed(groups=6, rules_per_group=40).groups
    for number, group in enumerate(floods):
        site.add_address_group(group, UNKNOWN_ID[:-1] + str(number), many_addresses(1500))
    server = server_on(site)
    for project, groups, delay in (("flood", floods, -30), ("modest", [modest], 0)):
        rows = (new_row(Target(GROUP, each), delay) for each in groups)
        server.table.add([row._replace(large=True, closes_for=project, age=-delay) for row in rows])

    server.processor.process(server.table.take_due(Lane.LARGE, 100))

    assert site.etcd.get(POLICIES + modest)
    assert server.rows(), "all fitted in one batch, so this proves nothing"
    assert all(row["due_at"] <= time.time() - 29 for row in server.rows()), "they lost their place"
