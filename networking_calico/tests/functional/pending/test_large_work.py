"""Large changes are kept away from small ones, and large policies are paced."""

from networking_calico.mirror.ports import OF_NETWORK, PORT
from networking_calico.mirror.security_groups import GROUP
from networking_calico.pending import budgets
from networking_calico.pending.table import Share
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
    server.work(Share.SMALL)
    assert (site.etcd.count(ENDPOINTS), len(server.rows())) == (0, 1000)

    server.work(Share.LARGE)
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
    server.work(Share.LARGE)
    assert (any_site.etcd.count(POLICIES), server.rows()) == (2, [])


def test_a_project_that_keeps_rewriting_a_large_policy_is_paced_and_no_other_is(
    site, server_on, caplog
):
    greedy, modest = site.seed(groups=2, projects=2, rules_per_group=40).groups
    site.add_address_group(greedy, UNKNOWN_ID, many_addresses(20_000))
    site.add_address_group(modest, UNKNOWN_ID[:-1] + "1", many_addresses(200))
    server, start = server_on(site), site.etcd.revision()

    def touch(group):
        site.etcd.delete(POLICIES + group)
        server.hook(GROUP, group)
        server.work(Share.LARGE, after=0)
        return len(site.etcd.raw(POLICIES + group) or b"")

    # The project has all but spent its allowance.
    server.processor.budgets.charge(next(iter(site.cloud.projects)), budgets.ALLOWANCE_BYTES)
    sizes = [touch(greedy) for _ in range(3)]

    assert (sizes[0] > 1_000_000, sizes[1:]) == (True, [0, 0])
    assert touch(modest) > 100_000
    assert caplog.text.count("is pacing project") == 1
    assert [row["target"] for row in server.rows()] == [greedy]

    site.database.execute("UPDATE calico_write_budgets SET repaid_at = repaid_at - 60")
    server.work(Share.LARGE)
    assert site.etcd.history(POLICIES + greedy, start) == ["PUT", "DELETE", "PUT"]


def test_a_projects_budget_for_two_hours_is_under_a_quarter_of_etcds_default_quota():
    assert budgets.ALLOWANCE_BYTES + 2 * 3600 * budgets.BYTES_PER_SECOND < 2**31 / 4
