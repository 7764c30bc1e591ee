"""Endpoints' labels follow projects that are renamed or deleted in Keystone."""

import json
import logging

import pytest
from oslo_config import cfg

from networking_calico.drift import project_names
from networking_calico.drift.project_names import NAMES_STEP_SECONDS, Renames
from networking_calico.etcd.store import Event
from networking_calico.mirror.ports import PORT
from networking_calico.pending.processor import Processor
from networking_calico.pending.table import Lane
from networking_calico.pending.takers import Taker
from networking_calico.sources.keystone import ProjectDirectory, keystone_from
from networking_calico.tests.rig.clock import Clock
from networking_calico.tests.rig.keys import ENDPOINTS, PROJECT_NAME
from networking_calico.util.errors import UnavailableError

LISTING = "/v3/projects"


def on_clock(server, site, clock):
    """Give the server a cache of project names that ages by this clock."""
    conf = cfg.ConfigOpts()
    conf([f"--config-file={site.write_conf()}"])
    projects = ProjectDirectory(keystone_from(conf), 60, clock)
    backends = server.processor.backends._replace(projects=projects)
    server.processor = Processor(backends, server.processor.gate, server.marker.advance)
    return server


class Story:
    """A leader and another server, on one clock. Ports 0 and 2 are those of `project`."""

    def __init__(self, site, server_on):
        self.site, self.keystone, self.clock = site, site.keystone, Clock()
        self._next_step_at = self.clock.now
        self.project = next(iter(site.cloud.projects))
        self.leader, self.worker = (on_clock(server_on(site), site, self.clock) for _ in range(2))
        self.elect()

    def elect(self):
        self.job = Renames(self.leader.processor.backends, lambda: False)
        self._revision = self.site.etcd.revision()

    def step(self, times=1):
        """Returns the projects that have pending rows."""
        for _ in range(times):
            self.clock.now = self._next_step_at
            self._next_step_at += NAMES_STEP_SECONDS
            self._hand_over_events()
            self.job.step()
        return [row["target"] for row in self.worker.rows()]

    def _hand_over_events(self):
        changes = self.site.etcd.changes(ENDPOINTS, self._revision)
        self.job.note(
            Event(key, at, value and json.dumps(value).encode()) for key, value, at in changes
        )
        self._revision = self.site.etcd.revision()

    def work(self):
        Taker(self.worker.processor, Lane.SMALL, lambda: False).step()

    def step_and_work(self, times=1):
        for _ in range(times):
            self.step()
            self.work()

    def rename(self, name):
        self.keystone.projects[self.project] = {"name": name, "parent_id": "default"}

    def cache_name_until_after_next_step(self):
        self.clock.now = self._next_step_at - 1
        self.worker.hook(PORT, self.site.cloud.ports[0])

    def create_endpoint(self, port):
        self.site.etcd.delete(self.site.key_of(port))
        self.worker.hook(PORT, self.site.cloud.ports[port])

    def names(self):
        endpoints = (self.site.etcd.get(self.site.key_of(port)) for port in (0, 2))
        return [each["metadata"]["labels"].get(PROJECT_NAME) for each in endpoints]

    def watch_reads(self):
        """Returns a list that gains the leader's requests to etcd."""
        calls, client = [], self.leader.store.client
        original = client.call
        client.call = lambda *args: calls.append(args) or original(*args)
        return calls

    def project_requests(self):
        return [path for _, path in self.keystone.requests if path.startswith(LISTING)]


@pytest.fixture
def database(sqlite_database):
    """The job's queries are plain, and SQLite is quicker to set up."""
    return sqlite_database


@pytest.fixture
def story(synced, server_on):
    return Story(synced, server_on)


@pytest.fixture
def steady(story):
    """The leader has made its one read of all endpoints."""
    story.step()
    story.keystone.requests.clear()
    return story


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, project_names.__name__)
    return lambda: [
        each.getMessage() for each in caplog.records if each.name == project_names.__name__
    ]


@pytest.mark.quick
def test_a_rename_is_followed_at_the_next_step(steady):
    steady.rename("new")

    assert steady.step() == [steady.project]
    steady.work()

    assert steady.names() == ["new", "new"]
    assert steady.step(2) == []


def test_a_worker_that_has_cached_the_old_name_gets_a_second_row(steady, said):
    steady.cache_name_until_after_next_step()
    steady.rename("new\nline")

    steady.step_and_work()
    assert steady.names() == ["project-0", "project-0"]
    steady.step_and_work()

    assert steady.names() == ["new_line", "new_line"]
    [line] = said()
    assert line.endswith(f"{steady.project}, which Keystone names 'new\\nline'")


@pytest.mark.parametrize("leader_changes", [False, True])
def test_an_endpoint_that_a_hook_creates_with_the_old_name_is_mended(steady, leader_changes):
    steady.cache_name_until_after_next_step()
    steady.rename("new")
    steady.site.heal()
    if leader_changes:
        steady.elect()
    assert steady.step() == []

    steady.create_endpoint(2)
    assert steady.names() == ["new", "project-0"]
    steady.step_and_work()

    assert steady.names() == ["new", "new"]


def test_a_new_leader_finds_a_rename_that_was_made_while_nobody_led(story):
    story.rename("new")

    assert story.step() == [story.project]
    story.work()

    assert story.names() == ["new", "new"]


def test_a_name_that_a_project_had_only_between_two_steps_does_not_stay(steady):
    steady.rename("trusted")
    steady.create_endpoint(2)
    assert steady.names() == ["project-0", "trusted"]
    steady.rename("project-0")

    steady.step_and_work()

    assert steady.names() == ["project-0", "project-0"]


def test_a_deleted_project_loses_its_labels_as_in_a_resync(steady, said):
    del steady.keystone.projects[steady.project]

    steady.step_and_work(2)

    assert steady.names() == [None, None]
    steady.site.assert_in_sync()
    [line] = said()
    assert line.endswith("which Keystone no longer has")


def test_a_deleted_project_is_not_asked_for_at_each_step_but_may_come_back(steady):
    del steady.keystone.projects[steady.project]
    steady.step_and_work(2)
    steady.keystone.requests.clear()

    steady.step()
    assert steady.project_requests() == [LISTING]

    steady.rename("restored")
    steady.step_and_work()
    assert steady.names() == ["restored", "restored"]


@pytest.mark.parametrize(
    "fields",
    [{"name": "Web Shop!"}, {"name": "\u4e00"}, {"name": "x" * 64, "parent_id": "no label!"}],
    ids=["no parent", "empty label", "long name and odd parent"],
)
def test_labels_that_are_right_get_no_row(story, fields):
    story.keystone.projects[story.project] = fields
    story.site.heal()

    assert story.step(3) == []


def test_an_idle_step_lists_keystone_once_and_leaves_etcd_alone(steady):
    steady.keystone.projects |= {f"-{number}": {"name": "other"} for number in range(1000)}
    reads = steady.watch_reads()

    steady.step()

    assert steady.project_requests() == [LISTING] * 2, "pages of the list"
    assert reads == []


def test_only_a_new_projects_own_endpoints_are_read(steady):
    steady.keystone.projects["young"] = {"name": "first"}
    steady.site.update_port(0, project_id="young")
    steady.worker.hook(PORT, steady.site.cloud.ports[0])
    steady.keystone.projects["young"] = {"name": "second"}
    reads = steady.watch_reads()

    assert steady.step() == ["young"]

    [(_, request)] = reads
    assert len(request["success"]) == 1, "keys that were read"


def test_a_project_beyond_a_truncated_list_is_followed(steady):
    steady.keystone.projects["-first"] = {"name": "other"}
    steady.keystone.list_limit = 1
    steady.rename("new")

    assert steady.step() == [steady.project]


def test_an_outage_of_keystone_changes_nothing_and_is_logged_once(steady, said):
    steady.rename("new")
    steady.keystone.fail_with(503)

    assert steady.step(3) == []
    assert len(said()) == 1

    steady.keystone.recover()
    assert steady.step() == [steady.project]


def test_a_forbidden_project_is_left_alone_until_it_is_allowed(steady, said):
    steady.keystone.may_list, steady.keystone.forbidden = False, {steady.project}
    steady.create_endpoint(2)

    assert steady.step(3) == []
    assert len(said()) == 1
    assert steady.project_requests().count(f"{LISTING}/{steady.project}") == 2, "hook and leader"

    steady.keystone.may_list, steady.keystone.forbidden = True, set()
    steady.step_and_work(2)
    assert steady.names() == ["project-0", "project-0"]


def test_a_forbidden_project_that_is_never_listed_is_asked_for_again_within_an_hour(steady):
    steady.keystone.may_list, steady.keystone.forbidden = False, {steady.project}
    steady.step()
    steady.keystone.forbidden = set()
    steady.rename("new")

    assert steady.project in steady.step(3600 // NAMES_STEP_SECONDS)


def test_without_a_login_nothing_is_changed(synced, server_on, said):
    synced.configure(keystone_authtoken={"auth_type": None, "password": None})
    story = Story(synced, server_on)

    assert story.step(3) == []

    assert len(said()) == 1


def test_a_step_that_cannot_add_its_rows_loses_no_rename(steady):
    steady.rename("new")
    steady.site.database.execute("ALTER TABLE calico_pending RENAME TO away")
    with pytest.raises(UnavailableError):
        steady.job.step()
    steady.site.database.execute("ALTER TABLE away RENAME TO calico_pending")

    assert steady.step() == [steady.project]


def test_an_endpoint_that_is_not_json_does_not_hide_a_rename(story):
    story.site.etcd.put(ENDPOINTS + "junk", "{")
    story.rename("new")

    assert story.step() == [story.project]
