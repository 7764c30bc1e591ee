"""Project labels from the real Keystone, and the beliefs that its stand-in is built on."""

import uuid

import pytest

from networking_calico.tests.rig.command import calico_resync
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.keys import PROJECT_NAME
from networking_calico.tests.rig.keystone import Keystone as StandIn
from networking_calico.tests.rig.openstack.client import Client
from networking_calico.tests.rig.waiting import eventually

HOST = "compute-a"


@pytest.fixture(scope="module")
def keystone(cloud):
    """It has 1,100 more projects, whose IDs sort before any other."""
    keystone = cloud.servers.keystone
    fields = {"domain_id": "default", "parent_id": "default", "enabled": True, "extra": "{}"}
    rows = ({"id": f"{n:032}", "name": f"filler-{n}", **fields} for n in range(1100))
    keystone.database.insert("project", rows)
    return keystone


@pytest.fixture(scope="module")
def ports(cloud, keystone):
    """By their project's name. They are enough for a resync to read two pages of the list."""
    made = {}
    for name in (f"late-{number}" for number in range(20)):
        made[name] = cloud.vm_port(keystone.add_project(name), HOST)
    eventually(lambda: names(cloud, made) == list(made))
    yield made
    for port in made.values():
        cloud.admin.network.delete(f"ports/{port['id']}")


def names(cloud, ports):
    endpoints = (cloud.endpoints(port["id"]).get(HOST) for port in ports.values())
    return [each and each["metadata"]["labels"].get(PROJECT_NAME) for each in endpoints]


def resync_as(cloud, login, tmp_path):
    sections = {**cloud.servers.neutron.sections, "keystone_authtoken": login}
    outcome = calico_resync("--config-file", write_conf(tmp_path / "neutron.conf", sections))
    assert outcome.returncode == 0, outcome.stderr
    return outcome.result


@pytest.mark.parametrize(
    ("query", "count", "says_there_is_more"),
    [
        ({}, 1000, False),
        ({"limit": 1000}, 1000, True),
        ({"limit": 5000}, 1000, True),
        ({"limit": 10, "marker": f"{999:032}"}, 10, True),
    ],
    ids=str,
)
def test_the_stand_in_lists_as_keystone_does(keystone, query, count, says_there_is_more):
    with StandIn() as stand_in:
        stand_in.projects = {f"{n:032}": {"name": f"filler-{n}"} for n in range(1100)}
        real, copy = (
            client.identity.get("projects", **query)
            for client in (keystone.admin, Client(stand_in.options))
        )

    assert [each["id"] for each in real["projects"]] == [each["id"] for each in copy["projects"]]
    for listing in (real, copy):
        assert len(listing["projects"]) == count
        assert bool(listing["links"]["next"]) == ("truncated" in listing) == says_there_is_more


def test_projects_beyond_the_first_thousand_keep_their_labels(cloud, keystone, ports):
    def pages_listed_during_a_resync():
        log_before = len(keystone.log())
        outcome = cloud.resync()
        assert (outcome.returncode, outcome.result["warnings"]) == (0, [])
        assert names(cloud, ports) == list(ports)
        return keystone.log()[log_before:].count("GET /v3/projects?")

    # The leader lists the projects too, every 100 s, so it may have done so during one of these.
    assert min(pages_listed_during_a_resync() for _ in range(2)) == 2


@pytest.mark.parametrize("made_up_id", [None, "a b?c#d%", "a/b", "\u4e00"], ids=ascii)
def test_a_project_that_keystone_does_not_have_has_no_name(cloud, keystone, made_up_id):
    project_id = made_up_id or keystone.add_project("short-lived")
    port = cloud.vm_port(project_id, HOST)
    if not made_up_id:
        eventually(lambda: names(cloud, {"": port}) == ["short-lived"])
        keystone.admin.identity.delete(f"projects/{project_id}")

    outcome = cloud.resync()

    assert PROJECT_NAME not in cloud.endpoints(port["id"])[HOST]["metadata"]["labels"]
    assert "Keystone" not in str(outcome.result["warnings"])
    cloud.admin.network.delete(f"ports/{port['id']}")


def test_a_user_with_only_the_service_role_keeps_the_labels_and_is_told_why(
    cloud, keystone, ports, tmp_path
):
    keystone.add_user("only-service", f"projects/{keystone.add_project('own')}", "service")

    result = resync_as(cloud, keystone.login("only-service", "own"), tmp_path)

    assert names(cloud, ports) == list(ports)
    [warning] = result["warnings"]
    assert "give that user the role admin, or the role reader with system scope" in str(warning)


def test_a_domains_reader_is_refused_a_deleted_project_and_sees_the_others(
    cloud, keystone, ports, tmp_path
):
    keystone.add_user("domain-reader", "domains/default", "reader")
    port = cloud.vm_port(uuid.uuid4().hex, HOST)

    login = {**keystone.login("domain-reader"), "domain_id": "default"}
    result = resync_as(cloud, login, tmp_path)

    cloud.admin.network.delete(f"ports/{port['id']}")
    [warning] = result["warnings"]
    assert port["id"] in str(warning)
    assert names(cloud, ports) == list(ports)


@pytest.mark.parametrize("kind", ["system reader", "no auth_type", "no auth_type or domains"])
def test_logins_that_see_a_rename(cloud, keystone, ports, tmp_path, kind):
    login = keystone.login("neutron", "service")
    if kind == "system reader":
        keystone.add_user("system-reader", "system", "reader")
        login = {**keystone.login("system-reader"), "system_scope": "all"}
    else:
        login["auth_type"] = None
    if kind == "no auth_type or domains":
        login |= {"user_domain_name": None, "project_domain_name": None}
    path = f"projects/{ports['late-0']['project_id']}"
    keystone.admin.identity.patch(path, project={"name": "renamed"})

    result = resync_as(cloud, login, tmp_path)

    assert (names(cloud, ports)[0], result["warnings"]) == ("renamed", [])
    keystone.admin.identity.patch(path, project={"name": "late-0"})
    cloud.resync()
