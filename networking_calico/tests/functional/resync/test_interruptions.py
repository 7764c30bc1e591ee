"""A run that is stopped, killed or cut off from the database, and two runs at once."""

import json
import logging
import signal
import threading

import pytest

from networking_calico.sources import objects
from networking_calico.tests.functional.resync.deployment import before, counts, writes_to
from networking_calico.tests.rig.keys import ENDPOINTS, POLICIES
from networking_calico.util import threads

# A page's log lines overfill a pipe, so a command whose log is not read can't begin a third page.
MANY_PORTS = 3000


def wait_until_writing(process):
    assert any("Resync creating WorkloadEndpoint" in line for line in process.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_stops_the_writes_and_the_command_still_reports(site, number):
    site.seed(MANY_PORTS)

    with site.started() as process:
        wait_until_writing(process)
        process.send_signal(number)
        stdout, stderr = process.communicate()

    assert process.returncode == 1
    assert "interrupted" in json.loads(stdout)["error"]
    assert "Traceback" not in stderr
    assert 0 < site.etcd.count(ENDPOINTS) < MANY_PORTS


def test_a_stopped_run_counts_the_batches_that_were_under_way(site, caplog):
    caplog.set_level(logging.INFO)
    site.seed(600)
    run = site.prepare()
    commit = run.store.commit

    def commit_and_stop(writes):
        succeeded = commit(writes)
        if writes_to(ENDPOINTS)(writes):
            run.stop.set()
        return succeeded

    run.store.commit = commit_and_stop

    result = run.run()

    assert ("interrupted" in result["error"], list(result["phases"])) == (
        True,
        ["subnets", "policy"],
    )
    assert 0 < caplog.text.count("creating WorkloadEndpoint") == site.etcd.count(ENDPOINTS) < 600


def test_a_signal_ends_a_run_that_is_stuck_on_the_database(synced):
    with synced.database.reads_held_up() as wait_for_reader, synced.started() as process:
        wait_for_reader()
        process.terminate()
        stdout, stderr = process.communicate()

    assert process.returncode == 1
    assert "interrupted" in json.loads(stdout)["error"]
    assert "Traceback" not in stderr


def test_a_command_that_is_killed_in_mid_write_is_completed_by_the_next(site):
    site.seed(MANY_PORTS)
    with site.started() as process:
        wait_until_writing(process)
        process.kill()

    result = site.heal()

    assert 0 < counts(result, "created")[2] < MANY_PORTS
    assert counts(result, "deleted") == [0, 0, 0]


def test_a_failed_phase_skips_the_rest_and_only_finished_ones_are_listed(site, caplog):
    cloud = site.seed()
    run = site.prepare()
    before(run.store, "commit", site.etcd.kill, writes_to(POLICIES))

    result = run.run()

    assert (result["ok"], list(result["phases"])) == (False, ["subnets"])
    assert "can't reach etcd" in result["error"]
    warnings = "".join(each.message for each in caplog.records if each.levelname == "WARNING")
    for group in cloud.groups:
        assert f"Resync failed to create NetworkPolicy ossg.default.{group} in etcd" in warnings
    assert "WorkloadEndpoint" not in warnings
    site.etcd.start()
    assert counts(site.heal(), "created")[1:] == [3, 4]


def test_a_database_connection_that_drops_in_mid_read_deletes_nothing(synced):
    synced.etcd.delete(synced.key_of(0))
    revision = synced.etcd.revision()

    with synced.database.reads_held_up() as wait_for_reader, synced.started() as process:
        synced.database.execute(f"KILL {wait_for_reader()}")
        stdout, stderr = process.communicate()

    assert (process.returncode, synced.etcd.revision()) == (1, revision)
    assert "can't read Neutron's database" in json.loads(stdout)["error"]
    assert len(stderr.splitlines()) == 1, stderr
    assert counts(synced.heal(), "created") == [0, 0, 1]


def test_a_snapshot_sees_one_moment_even_on_a_server_that_reads_committed(any_site):
    [port] = any_site.seed(ports=1).ports
    if any_site.database.url.startswith("mysql"):
        lax = "init_command=SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"
        any_site.configure(database={"connection": f"{any_site.database.url}?{lax}"})
    else:
        any_site.database.execute("PRAGMA journal_mode = WAL")

    with any_site.prepare().database.snapshot() as snapshot:
        first = objects.read_ports(snapshot, None)
        any_site.delete("ports", port)

        assert objects.read_ports(snapshot, None) == first != {}


def test_two_resyncs_at_once_write_each_key_once(site):
    site.seed(300)
    runs, both_have_planned = [site.prepare(), site.prepare()], threading.Barrier(2)
    for run in runs:
        before(run.store, "commit", both_have_planned.wait)

    results = [each.result() for each in [threads.start(run.run) for run in runs]]

    assert [result["ok"] for result in results] == [True, True]
    created = zip(*(counts(result, "created") for result in results), strict=True)
    assert list(map(sum, created)) == [2, 3, 300]
    site.assert_in_sync()
