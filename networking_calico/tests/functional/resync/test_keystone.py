"""Project names, from a Keystone that works and from one that doesn't."""

import pytest
from oslo_config import cfg

from networking_calico.model.records import Project
from networking_calico.sources.keystone import keystone_from
from networking_calico.sources.projects import ProjectDirectory
from networking_calico.tests.functional.resync.deployment import counts, warned_of
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.waiting import eventually

NAME = "projectcalico.org/openstack-project-name"
PARENT = "projectcalico.org/openstack-project-parent-id"
# Longer than a test may run, so that a wait shows as a failure on a machine of any speed.
FOREVER = 3600


def labels(site, port, host=None):
    return site.etcd.get(site.key_of(port, host))["metadata"]["labels"]


def project_requests(keystone):
    return [path for _, path in keystone.requests if path.startswith("/v3/projects")]


@pytest.mark.parametrize(
    "fault",
    [
        lambda site: site.keystone.fail_with(503),
        lambda site: site.keystone.hang(),
        lambda site: site.configure(keystone_authtoken={"password": "wrong"}),
        lambda site: site.configure(keystone_authtoken={"auth_type": None}),
        lambda site: site.configure(
            keystone_authtoken={
                "auth_url": site.keystone.url.replace("http:", "https:") + "/v3",
                "cafile": site.folder / "missing.pem",
            }
        ),
    ],
    ids=["503", "hang", "wrong password", "not configured", "missing CA file"],
)
def test_labels_stay_when_keystone_cannot_be_asked(synced, fault):
    synced.update_binding(0, host="elsewhere")
    synced.configure(keystone_authtoken={"http_connect_timeout": FOREVER})
    fault(synced)

    result = synced.prepare(keystone_patience=1).run()

    assert result["ok"]
    assert counts(result, "correct") == [2, 3, 3]
    assert labels(synced, 0, "elsewhere")[NAME] == "project-0"
    assert all("Keystone" in reason for reason in warned_of(result).values())
    assert len(result["warnings"]) == 1


def test_a_project_that_keystone_does_not_know_has_no_name(synced):
    del synced.keystone.projects[next(iter(synced.cloud.projects))]

    result = synced.heal()

    assert not {NAME, PARENT} & labels(synced, 0).keys()
    assert (labels(synced, 1)[NAME], labels(synced, 1)[PARENT]) == ("project-1", "default")
    assert result["warnings"] == []


def test_many_projects_cost_one_request(site):
    site.seed(ports=20, projects=20)
    site.keystone.projects.popitem()

    assert site.resync()["ok"]

    assert project_requests(site.keystone) == ["/v3/projects"]


def test_projects_beyond_a_truncated_list_are_asked_for_by_id(site):
    site.seed(ports=6, projects=6)
    site.keystone.list_limit = 4

    assert site.resync()["ok"]

    assert all(NAME in each["metadata"]["labels"] for each in site.etcd.dump(ENDPOINTS).values())
    assert len(project_requests(site.keystone)) == 1 + 2


def test_a_cached_name_does_not_undo_a_rename_that_another_process_wrote(synced):
    long_lived = synced.prepare()
    long_lived.run()
    synced.keystone.projects[next(iter(synced.cloud.projects))] = {"name": "renamed"}
    synced.heal()

    assert counts(long_lived.run(), "updated") == [0, 0, 0]


class TestProjectDirectory:
    @pytest.fixture(autouse=True)
    def _log_in(self, keystone, folder):
        keystone.projects = {"a": {"name": "first"}}
        options = {**keystone.options, "http_connect_timeout": FOREVER}
        conf = cfg.ConfigOpts()
        conf([f"--config-file={write_conf(folder / 'k.conf', {'keystone_authtoken': options})}"])
        self.now = 0
        self.directory = ProjectDirectory(keystone_from(conf), FOREVER, lambda: self.now)

    def test_answers_are_kept_for_a_minute(self, keystone):
        self.directory.lookup({"a", "unknown"})
        keystone.projects = {"a": {"name": "second"}}

        self.now = 59
        assert self.directory.lookup({"a", "unknown"}).found == {"a": Project("first")}
        assert len(project_requests(keystone)) == 2
        self.now = 61
        assert self.directory.lookup({"a"}).found == {"a": Project("second")}

    def test_an_expired_token_is_renewed(self, keystone):
        self.directory.lookup({"unknown"})
        keystone.expire_tokens()

        assert self.directory.lookup({"a"}).found == {"a": Project("first")}

    def test_nobody_waits_while_keystone_is_known_to_be_down(self, keystone):
        keystone.fail_with(503)
        self.directory.lookup({"a"})
        keystone.hang()
        keystone.requests.clear()

        for _ in range(5):
            lookup = self.directory.lookup({"a"})
            assert (lookup.unanswered, lookup.is_temporary) == ({"a"}, True)

        assert len(eventually(lambda: keystone.requests)) == 1
        keystone.recover()
        eventually(lambda: self.directory.lookup({"a"}).found)
