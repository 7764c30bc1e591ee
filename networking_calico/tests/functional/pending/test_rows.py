"""What becomes of a row, whatever happens to whoever works on it."""

import logging

import pytest

from networking_calico.mirror.ports import PORT
from networking_calico.model.plan import KEY, Target
from networking_calico.pending import table
from networking_calico.pending.table import Lane, new_row
from networking_calico.tests.functional.resync.deployment import before
from networking_calico.tests.rig.keys import ENDPOINTS, PROJECT_NAME
from networking_calico.tests.rig.waiting import eventually
from networking_calico.util import threads
from networking_calico.util.errors import UnavailableError


@pytest.mark.quick
def test_a_hook_deletes_its_own_rows_and_no_others(any_site, server_on):
    port, *_ = any_site.seed().ports
    server = server_on(any_site)
    later = []
    before(server.store, "commit", lambda: later.extend(server.record(PORT, port)))

    assert server.hook(PORT, port) is None

    assert any_site.etcd.get(any_site.key_of(0))
    assert [row["id"] for row in server.rows()] == [later[0].id]


@pytest.mark.quick
def test_a_worker_leaves_a_row_to_its_hook_and_then_to_the_worker_that_claimed_it(
    synced, server_on
):
    server = server_on(synced)
    [row] = server.record(PORT, synced.cloud.ports[0])
    assert server.table.take_due(Lane.SMALL, 10) == []

    synced.database.execute("UPDATE calico_pending SET due_at = 0")

    assert [each.id for each in server.table.take_due(Lane.SMALL, 10)] == [row.id]
    assert server.table.take_due(Lane.SMALL, 10) == []


def test_the_table_grows_with_the_objects_and_not_with_the_outage(any_site, server_on, caplog):
    ports = any_site.seed(30).ports
    server = server_on(any_site)
    any_site.etcd.stop()

    for _ in range(3):
        for port in ports:
            assert isinstance(server.hook(PORT, port), UnavailableError)
        server.record(PORT, *ports)
        with pytest.raises(UnavailableError):
            server.work()

    assert [row["target"] for row in server.rows()] == sorted(ports)
    assert all("can't reach etcd" in row["last_error"] for row in server.rows())
    # 20 name an object, and one says that there are more.
    assert len(caplog.messages) == 20 + 1

    any_site.etcd.start()
    server.work()
    assert (server.rows(), any_site.etcd.count(ENDPOINTS)) == ([], 30)
    assert caplog.messages[-1] == "Calico driver has recovered: wrote a backlog of 30"


def test_a_backlog_that_lasts_is_an_error_once(synced, server_on, caplog):
    server = server_on(synced)
    synced.etcd.stop()
    server.hook(PORT, synced.cloud.ports[0])
    synced.database.execute("UPDATE calico_pending SET created_at = created_at - 3600")

    for _ in range(2):
        with pytest.raises(UnavailableError):
            server.work()

    [error] = [each.message for each in caplog.records if each.levelno == logging.ERROR]
    assert "has a backlog of 1, the oldest for 36" in error


@pytest.mark.quick
def test_a_key_that_a_dead_writer_left_and_no_row_names_is_found(synced, server_on):
    first, second, port = server_on(synced), server_on(synced), synced.cloud.ports[0]

    def move_on_with_a_hook():
        synced.update_binding(0, host="c")
        second.processor.process(second.record(PORT, port) + second.record(KEY, at_b))

    at_b = synced.key_of(0, "b")
    synced.update_binding(0, host="b")
    before(first.store, "commit", move_on_with_a_hook)
    # It dies between its write and its check.
    first.processor.write(first.record(PORT, port))
    assert synced.etcd.get(at_b)

    second.work()

    synced.assert_in_sync()


@pytest.mark.quick
def test_a_writer_that_was_paused_while_its_row_was_taken_can_no_longer_create(site, server_on):
    port, *_ = site.seed().ports
    paused, worker, start = server_on(site), server_on(site), site.etcd.revision()

    def delete_the_port_and_take_the_row():
        site.delete("ports", port)
        worker.work()
        assert worker.rows() == []

    before(paused.store, "commit", delete_the_port_and_take_the_row)

    paused.hook(PORT, port)

    assert site.etcd.history(site.key_of(0), start) == []


def test_a_write_that_was_not_answered_keeps_a_row_although_its_repeat_was(site, server_on):
    port, *_ = site.seed().ports
    site.configure(calico={"etcd_timeout": 1, "etcd_endpoints": site.etcd.urls * 2})
    site.resync("--security-group", ",".join(site.cloud.groups))
    server = server_on(site)

    def resume_after_the_timeout():
        eventually(lambda: server.store.unanswered)
        site.etcd.resume()

    def pause_for_one_timeout():
        site.etcd.pause()
        threads.start(resume_after_the_timeout)

    before(server.store, "commit", pause_for_one_timeout)

    assert server.hook(PORT, port) is None

    assert [row["target"] for row in server.rows()] == [site.key_of(0)]
    server.work()
    assert server.rows() == []


@pytest.mark.quick
def test_labels_that_wait_for_keystone_are_one_row_for_their_project(site, server_on):
    cloud = site.seed(6, projects=1)
    hook, worker = server_on(site), server_on(site)
    site.keystone.fail_with(503)

    hook.hook(PORT, *cloud.ports)
    worker.work()

    assert site.etcd.count(ENDPOINTS) == 6
    assert [(row["kind"], row["target"]) for row in worker.rows()] == [
        ("ports of project", *cloud.projects)
    ]
    site.keystone.recover()
    eventually(lambda: worker.work() or not worker.rows())
    assert all(
        PROJECT_NAME in each["metadata"]["labels"] for each in site.etcd.dump(ENDPOINTS).values()
    )


@pytest.mark.quick
def test_a_change_is_logged_under_its_requests_id_by_whoever_writes_it(site, server_on, caplog):
    server = server_on(site)
    server.record(PORT, site.seed().ports[0])
    caplog.set_level(logging.INFO)

    server.work()

    written = [each for each in caplog.records if "Calico driver creating" in each.message]
    assert {each.context.request_id for each in written} == {"req-1"}
    assert {each.context.user_id for each in written} == {"a-user"}
    assert {each.context.project_id for each in written} == {"a-project"}


@pytest.mark.parametrize("text", ["🙂", "a\0b", "é%20", "x" * 5000, "\udcff"], ids=range(5))
def test_any_text_in_a_key_or_an_error_is_stored(any_site, server_on, text):
    server, target = server_on(any_site), Target(KEY, ENDPOINTS + text)

    server.table.add([new_row(target)._replace(last_error=text)])

    assert [row.target for row in server.table.take_due(Lane.SMALL, 10)] == [target]


def test_a_key_that_was_recorded_under_another_region_is_dropped(synced, server_on, caplog):
    server, theirs = (
        server_on(synced),
        ENDPOINTS.replace("openstack/", "openstack-region-east/") + "x",
    )
    synced.etcd.put(theirs, {})
    server.record(KEY, theirs)

    server.work()

    assert (server.rows(), synced.etcd.get(theirs)) == ([], {})
    assert "drops pending keys of another region" in caplog.text


def test_a_kind_from_a_later_release_is_left_to_that_release(synced, server_on):
    server = server_on(synced)
    server.record(PORT, "x")
    synced.database.execute("UPDATE calico_pending SET kind = 'trunk'")

    server.work()

    assert [row["kind"] for row in server.rows()] == ["trunk"]


def test_no_statement_of_ours_waits_for_a_requests_open_transaction(synced, server_on):
    server = server_on(synced)
    server.record(PORT, *synced.cloud.ports)
    synced.database.execute("UPDATE calico_pending SET due_at = 0")

    with synced.database.engine.begin() as request:
        table.insert(request, [new_row(Target(PORT, "uncommitted"))])
        server.processor.process(server.table.take_due(Lane.SMALL, 10))
        assert server.rows() == []
