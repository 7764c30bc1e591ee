"""Which rows go first, what a drain costs, and what a fault costs."""

import logging
import threading

import pytest

from networking_calico.etcd.errors import DeniedError, FullError
from networking_calico.mirror.groups import GROUP
from networking_calico.mirror.ports import PORT
from networking_calico.mirror.subnets import SUBNET
from networking_calico.model.plan import KEY, Target
from networking_calico.pending.table import Lane, new_row
from networking_calico.pending.takers import Hooks
from networking_calico.reconciler import scope
from networking_calico.reconciler.scope import PAGE_SIZE
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID, before
from networking_calico.tests.rig.keys import ENDPOINTS, FELIX_CONFIGURATION, POLICIES, SUBNETS
from networking_calico.util import threads


def add(server, kind, ids, **columns):
    rows = [new_row(Target(kind, each))._replace(**columns) for each in ids]
    server.table.add(rows)
    return rows


def names(prefix, count):
    return [f"{prefix}-{number}" for number in range(count)]


def refuse(server, is_refused):
    """Returns a list that fills with the writes that are tried."""
    commit, tried = server.store.commit, []

    def commit_unless_refused(writes):
        tried.append(writes)
        if any(is_refused(write.key) for write in writes):
            raise DeniedError("denied")
        return commit(writes)

    server.store.commit = commit_unless_refused
    return tried


def count_listings(server):
    list_keys, listings = server.store.list_keys, []

    def counted(prefix, *args):
        listings.extend([prefix] if prefix == ENDPOINTS else [])
        return list_keys(prefix, *args)

    server.store.list_keys = counted
    return listings


@pytest.mark.quick
def test_what_closes_traffic_goes_first_and_other_work_keeps_a_share(site, server_on):
    server = server_on(site)
    add(server, PORT, names("renamed", 40), delay=-30)
    add(server, PORT, names("flood", 40), closes_for="flood", delay=-20)
    add(server, GROUP, ["floods-rule"], closes_for="flood")
    add(server, PORT, ["modest"], closes_for="modest")

    taken = [row.target.id for row in server.table.take_due(Lane.SMALL, 16)]

    assert len(taken) == 16
    assert {"modest", "floods-rule"} < set(taken)
    assert sum(each.startswith("renamed") for each in taken) == 2


class Revocations:
    """Two projects, each with a port and a group. The first's port has left its group."""

    def __init__(self, site, server):
        self._site, self._server = site, server
        cloud = site.seed(2, groups=2, projects=2, groups_per_port=1)
        site.heal()
        self.groups, self.project = cloud.groups, next(iter(cloud.projects))
        port = cloud.ports[0]
        site.database.execute("DELETE FROM securitygroupportbindings WHERE port_id = :id", id=port)
        add(server, PORT, [port], closes_for=self.project, delay=5)

    def widen(self, number):
        """Make a rule of that group another, and run its hook."""
        group = self.groups[number]
        self._site.database.execute(
            "UPDATE securitygrouprules SET port_range_max = 2000 "
            "WHERE security_group_id = :id AND port_range_min = 1000",
            id=group,
        )
        assert self._server.hook(GROUP, group) is None

    def ports_of(self, number):
        rules = self._site.etcd.get(POLICIES + self.groups[number])["spec"]["ingress"]
        return {port for rule in rules for port in rule["destination"]["ports"]}


@pytest.fixture
def server(site, server_on):
    return server_on(site)


@pytest.fixture
def revocations(site, server):
    return Revocations(site, server)


@pytest.mark.quick
def test_a_hook_takes_along_the_revocation_that_bears_on_its_gain(site, revocations):
    start = site.etcd.revision()

    revocations.widen(0)

    written = [key for key, _, _ in site.etcd.changes("/calico/resources/", start)]
    assert written == [site.key_of(0), POLICIES + revocations.groups[0]]


def test_behind_too_many_revocations_a_hook_only_closes_and_other_projects_go_on(
    server, revocations
):
    add(server, PORT, names("deleted", 1500), closes_for=revocations.project)

    revocations.widen(0)
    revocations.widen(1)

    assert not {1000, "1000:2000"} & revocations.ports_of(0)
    assert "1000:2000" in revocations.ports_of(1)
    server.work(Lane.SMALL)
    server.work(Lane.LARGE)
    assert "1000:2000" in revocations.ports_of(0)
    assert server.rows() == []


def test_a_revocation_that_keeps_failing_holds_back_only_its_own_project(site, server, revocations):
    refuse(server, lambda key: key == site.key_of(0))

    revocations.widen(0)
    revocations.widen(1)
    server.work(Lane.SMALL)
    server.work(Lane.LARGE)

    assert "1000:2000" not in revocations.ports_of(0)
    assert "1000:2000" in revocations.ports_of(1)
    assert server.table.overview().last_error == "denied"


def test_a_resync_says_so_if_it_has_to_hold_a_gain_back(site, server, revocations):
    server.marker.advance()
    site.etcd.delete(POLICIES + revocations.groups[0])
    run = site.prepare("--security-group", revocations.groups[0])
    refuse(run, lambda key: key == site.key_of(0))

    result = run.run()

    assert "waits for a pending change that closes some" in result["error"]
    assert site.etcd.get(POLICIES + revocations.groups[0]) is None


def test_a_drain_of_dead_writers_rows_lists_the_keys_once(site, server):
    add(server, PORT, site.seed(PAGE_SIZE + 10).ports, is_leased=True)
    listings = count_listings(server)

    server.work()

    assert site.etcd.count(ENDPOINTS) == PAGE_SIZE + 10
    assert len(listings) == 1


def test_a_revoked_rule_does_not_wait_for_that_listing(synced, server):
    policy, was_written_first = POLICIES + synced.cloud.groups[0], []
    synced.database.execute("DELETE FROM securitygrouprules")
    add(server, PORT, synced.cloud.ports, is_leased=True)
    add(server, GROUP, synced.cloud.groups[:1], is_leased=True, closes_for="shop")

    def look():
        was_written_first.append(not synced.etcd.get(policy)["spec"]["ingress"])

    before(server.store, "list_keys", look)
    server.work()

    assert was_written_first == [True]


@pytest.mark.quick
def test_a_row_that_keeps_failing_is_isolated_at_once_and_lists_no_keys(site, server, caplog):
    ports = site.seed(8).ports
    refuse(server, lambda key: key == site.key_of(3))
    listings = count_listings(server)

    server.hook(PORT, *ports)
    assert site.etcd.count(ENDPOINTS) == 7
    server.work()
    server.work()

    assert {row["target"] for row in server.rows()} == {ports[3], site.key_of(3)}
    assert listings == []
    assert "recovered" not in caplog.text


def test_a_refusal_of_every_row_stops_the_step_after_a_few_tries(site, server):
    add(server, PORT, site.seed(200).ports)
    tried = refuse(server, lambda key: key.startswith(ENDPOINTS))

    with pytest.raises(DeniedError):
        server.work()

    assert len(tried) < 30


def test_a_full_etcd_stops_the_step_at_once_and_the_backlogs_error_is_on_time(
    site_with_own_etcd, server_on, caplog
):
    site = site_with_own_etcd(flags=["--quota-backend-bytes=300000"])
    server = server_on(site)
    server.marker.advance()
    add(server, PORT, site.seed(PAGE_SIZE + 10).ports, age=60)

    with pytest.raises(FullError):
        server.work()

    assert sum(row["attempts"] == 0 for row in server.rows()) == 10
    [error] = [each.message for each in caplog.records if each.levelno == logging.ERROR]
    assert "has a backlog of" in error


@pytest.mark.quick
def test_a_row_from_the_future_is_due(synced, server):
    server.record(PORT, synced.cloud.ports[0])

    synced.database.execute(
        "UPDATE calico_pending SET due_at = due_at + 600, created_at = created_at + 600"
    )

    assert server.table.overview().oldest_age == 0
    server.work(after=0)
    assert server.rows() == []


@pytest.mark.quick
def test_a_cluster_setting_that_is_pending_is_written(synced, server):
    synced.etcd.delete(FELIX_CONFIGURATION)
    server.record(KEY, FELIX_CONFIGURATION)

    server.work()

    assert synced.etcd.get(FELIX_CONFIGURATION)["spec"]["interfacePrefix"] == "tap"


def test_hooks_whose_threads_could_not_start_leave_their_slots_free(site, server, monkeypatch):
    port, *_ = site.seed().ports
    hooks, rows = Hooks(server.processor), server.record(PORT, port)
    done = threading.Event()

    def out_of_threads(*_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(threads, "start", out_of_threads)
        for _ in range(20):
            hooks.run(lambda: rows, rows)
    hooks.run(lambda: done.set() or [], rows)

    assert done.wait(30)


@pytest.mark.parametrize("writer", ["hook", "resync", "resync of many pages"])
def test_a_deleted_subnet_goes_before_its_range_is_used_again(synced, server, monkeypatch, writer):
    gone, new = UNKNOWN_ID, synced.cloud.subnets[0]
    synced.etcd.put(SUBNETS + gone, synced.etcd.get(SUBNETS + new))
    synced.etcd.delete(SUBNETS + new)
    add(server, SUBNET, [gone], delay=5)
    start = synced.etcd.revision()

    if writer == "hook":
        server.hook(SUBNET, new)
    else:
        if writer == "resync of many pages":
            monkeypatch.setattr(scope, "PAGE_SIZE", 1)
        assert synced.resync()["ok"]

    (first, _, deleted_at), (second, _, written_at) = synced.etcd.changes(SUBNETS, start)
    assert [first, second] == [SUBNETS + gone, SUBNETS + new]
    assert deleted_at < written_at
