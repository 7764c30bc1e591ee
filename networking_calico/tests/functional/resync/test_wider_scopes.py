"""--host, --server and --project. Ports 0 and 2 are on compute-0, and of the first project."""

import uuid

import pytest

from networking_calico.etcd import wire
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID, counts, warned_of
from networking_calico.tests.rig.keys import ENDPOINTS, MIGRATIONS, POLICIES, PROJECT_NAME, SUBNETS


@pytest.fixture
def two_hosts(any_site):
    any_site.seed(hosts=2)
    return any_site


def test_a_host_stands_for_the_ports_on_it_or_moving_to_it_and_for_its_stale_keys(two_hosts):
    site = two_hosts
    site.update_binding(1, profile='{"migrating_to": "compute-0"}')
    stale = [f"{ENDPOINTS}{host}-openstack-vm-gone" for host in ("compute--0", "compute--0--b")]
    site.etcd.put_many(dict.fromkeys(stale, "{}"))

    result = site.resync("--host", "compute-0")

    moving = {
        site.key_of(1),
        *(site.key_of(1, "compute-0", kind) for kind in (ENDPOINTS, MIGRATIONS)),
    }
    assert site.etcd.dump().keys() == {site.key_of(0), site.key_of(2), *moving, stale[1]}
    assert (result["scope"]["hosts"], list(result["scope"])[-1]) == (["compute-0"], "hosts")


def test_a_host_reads_no_other_hosts_keys(site):
    site.seed(hosts=2)
    site.heal()
    run, seen = site.prepare("--host", "compute-0"), set()

    def note_keys(method, request, call=run.client.call):
        reply = call(method, request)
        for found in (reply, *(each["response_range"] for each in reply.get("responses", ()))):
            seen.update(map(wire.key_of, found.get("kvs", ())))
        return reply

    run.client.call = note_keys

    assert counts(run.run(), "correct") == [0, 0, 2]
    assert seen == {site.key_of(0), site.key_of(2)}


def test_a_server_stands_for_its_ports_even_those_that_only_etcd_knows(two_hosts):
    site, server = two_hosts, two_hosts.cloud.devices[0]
    site.etcd.put(f"{ENDPOINTS}old-openstack-{server.replace('-', '--')}-gone", {})

    result = site.resync("--server", server.upper(), "--include-sgs-for-ports")

    policies = {POLICIES + group for group in site.cloud.groups[:2]}
    assert site.etcd.dump().keys() == {site.key_of(0), *policies}
    assert (result["scope"]["servers"], result["warnings"]) == ([server], [])


def test_a_project_stands_for_all_that_it_owns_and_takes_its_new_name(two_hosts):
    site, cloud = two_hosts, two_hosts.cloud
    project = next(iter(cloud.projects))
    site.resync("--project", project)
    own = {SUBNETS + cloud.subnets[0], POLICIES + cloud.groups[0], POLICIES + cloud.groups[2]}
    assert site.etcd.dump().keys() == {site.key_of(0), site.key_of(2), *own}

    site.keystone.projects[project] = {"name": "renamed"}
    site.delete("ports", cloud.ports[2])
    result = site.resync("--project", str(uuid.UUID(project)).upper())

    assert (counts(result, "updated"), counts(result, "deleted")) == ([0, 0, 1], [0, 0, 1])
    assert site.etcd.get(site.key_of(0))["metadata"]["labels"][PROJECT_NAME] == "renamed"


@pytest.mark.parametrize(
    "scope",
    [("--host", "COMPUTE-0"), ("--server", UNKNOWN_ID), ("--project", "x"), ("--port", UNKNOWN_ID)],
)
def test_a_run_that_finds_nothing_does_not_say_in_sync(synced, scope):
    outcome = synced.command(*scope, "--format", "text")

    assert (outcome.returncode, "In sync" in outcome.stdout) == (0, False)
    assert "Nothing was checked" in outcome.stdout


def test_a_servers_id_given_as_a_port_suggests_the_right_flag(synced):
    server = synced.cloud.devices[0]

    assert "use --server" in warned_of(synced.resync("--port", server))[server]
