"""Project names, from a Keystone that works and from one that doesn't."""

import concurrent.futures

import pytest
from oslo_config import cfg

from networking_calico.model.records import Project
from networking_calico.sources.keystone import ProjectDirectory, keystone_from
from networking_calico.tests.functional.resync.deployment import counts, warned_of
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.keys import ENDPOINTS, PROJECT_NAME
from networking_calico.tests.rig.waiting import eventually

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
        lambda site: site.configure(keystone_authtoken={"auth_type": None, "password": None}),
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

    result = synced.prepare(keystone_timeout=1).run()

    assert result["ok"]
    assert counts(result, "correct") == [2, 3, 3]
    assert labels(synced, 0, "elsewhere")[PROJECT_NAME] == "project-0"
    assert all("Keystone" in reason for reason in warned_of(result).values())
    assert len(result["warnings"]) == 1


def test_a_project_that_keystone_does_not_know_has_no_name(synced):
    del synced.keystone.projects[next(iter(synced.cloud.projects))]

    result = synced.heal()

    assert not {PROJECT_NAME, PARENT} & labels(synced, 0).keys()
    assert (labels(synced, 1)[PROJECT_NAME], labels(synced, 1)[PARENT]) == ("project-1", "default")
    assert result["warnings"] == []


def test_many_projects_cost_one_request_and_one_for_each_that_is_gone(site):
    site.seed(ports=20, projects=20)
    gone, _ = site.keystone.projects.popitem()

    assert site.resync()["ok"]

    assert project_requests(site.keystone) == ["/v3/projects", f"/v3/projects/{gone}"]


def test_projects_beyond_a_truncated_list_are_asked_for_by_id(site):
    site.seed(ports=12, projects=12)
    site.keystone.list_limit = 10

    assert site.resync()["ok"]

    assert all(
        PROJECT_NAME in each["metadata"]["labels"] for each in site.etcd.dump(ENDPOINTS).values()
    )
    assert len(project_requests(site.keystone)) == 1 + 2


def test_labels_stay_for_projects_beyond_keystones_first_thousand(site):
    site.seed(ports=30, projects=30)
    assert site.resync()["ok"]
    # These sort before any other ID.
    site.keystone.projects |= {f"-{number}": {"name": "other"} for number in range(1000)}
    site.keystone.requests.clear()

    result = site.resync()

    assert (counts(result, "updated"), result["warnings"]) == ([0, 0, 0], [])
    assert project_requests(site.keystone) == ["/v3/projects"] * 2


def test_a_forbidden_project_keeps_its_labels_and_the_others_go_on(synced):
    forbidden, renamed = list(synced.cloud.projects)[:2]
    synced.keystone.forbidden = {forbidden}
    synced.keystone.projects[renamed] = {"name": "renamed"}

    result = synced.resync()

    assert (labels(synced, 0)[PROJECT_NAME], labels(synced, 1)[PROJECT_NAME]) == (
        "project-0",
        "renamed",
    )
    [reason] = warned_of(result).values()
    assert "give that user the role admin" in reason


@pytest.mark.parametrize("unset", [[], ["user_domain_name", "project_domain_name"]], ids=str)
def test_a_user_and_a_password_need_no_auth_type(site, unset):
    site.seed(ports=1, projects=1)
    site.configure(keystone_authtoken=dict.fromkeys(["auth_type", *unset]))

    assert site.resync()["warnings"] == []

    assert labels(site, 0)[PROJECT_NAME] == "project-0"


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

    def fill(self, keystone, count):
        keystone.projects = {f"{number:06}": {"name": f"p{number}"} for number in range(count)}
        return list(keystone.projects)

    @pytest.mark.parametrize("fresh", [False, True])
    def test_lookups_from_two_threads_share_one_listing(self, keystone, fresh):
        ids = self.fill(keystone, 2500)
        gone = [f"gone-{number}" for number in range(20)]
        self.directory.lookup(gone)

        def names_of_a_page_of_ports(number):
            self.now += 0.5
            return len(self.directory.lookup(ids[number::10] + gone, fresh=fresh).found)

        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            assert list(pool.map(names_of_a_page_of_ports, range(10))) == [250] * 10

        pages_of_the_list = 3
        assert len(project_requests(keystone)) == pages_of_the_list + len(gone)

    @pytest.mark.parametrize(("count", "seconds_later"), [(1, 0.1), (20, 10)])
    def test_a_fresh_lookup_sees_a_rename(self, keystone, count, seconds_later):
        ids = self.fill(keystone, 20)
        self.directory.lookup(ids)
        keystone.projects[ids[0]] = {"name": "renamed"}

        self.now = seconds_later

        assert self.directory.lookup(ids[:count], fresh=True).found[ids[0]] == Project("renamed")

    @pytest.mark.parametrize(("count", "pages"), [(9, 0), (25, 2)])
    def test_a_few_projects_do_not_list_a_large_keystone(self, keystone, count, pages):
        ids = self.fill(keystone, 10_000)[-count:]

        assert len(self.directory.lookup(ids).found) == count

        assert project_requests(keystone).count("/v3/projects") == pages

    def test_the_cache_is_bounded_and_a_larger_lookup_is_still_whole(self, keystone):
        ids = self.fill(keystone, 51_000)
        assert len(self.directory.lookup(ids).found) == len(ids)

        assert self.directory.lookup(ids[-1:]).used_cache
        assert not self.directory.lookup(ids[:1]).used_cache

    def test_a_list_whose_marker_is_deleted_ends_in_requests_by_id(self, keystone):
        ids = self.fill(keystone, 1020)
        self.directory.lookup(ids[:10])
        del keystone.projects[ids[999]]

        assert len(self.directory.lookup(ids[1000:]).found) == 20

    def test_a_refusal_is_final_for_that_project_alone(self, keystone):
        ids = self.fill(keystone, 12)
        keystone.may_list, keystone.forbidden = False, set(ids[1:])

        for _ in range(2):
            lookup = self.directory.lookup(ids)
            assert (list(lookup.found), lookup.unanswered) == (ids[:1], keystone.forbidden)
            assert lookup.waiting == set()

        assert len(project_requests(keystone)) == 1 + len(ids)

    def test_during_an_outage_only_projects_that_were_not_refused_are_waiting(self, keystone):
        keystone.forbidden = {"secret"}
        self.directory.lookup({"secret"})
        keystone.fail_with(503)

        lookup = self.directory.lookup({"a", "secret"})

        assert (lookup.unanswered, lookup.waiting) == ({"a", "secret"}, {"a"})

    def test_a_login_that_gets_404_does_not_mean_that_the_project_is_gone(self, keystone):
        self.directory.lookup({"unknown"})
        keystone.expire_tokens()
        keystone.login_status = 404

        assert self.directory.lookup({"a"}).waiting == {"a"}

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
            assert (lookup.unanswered, lookup.waiting) == ({"a"}, {"a"})

        assert len(eventually(lambda: keystone.requests)) == 1
        keystone.recover()
        eventually(lambda: self.directory.lookup({"a"}).found)
