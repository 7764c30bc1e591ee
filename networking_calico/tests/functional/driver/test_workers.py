"""The workers start on this release, and the startup resync does as it is configured."""

import json
import re
import time

import pytest
import sqlalchemy

from networking_calico.tests.functional.driver.cloud import Cloud
from networking_calico.tests.rig.keys import ELECTION_KEY, ENDPOINTS, MARKER_KEY
from networking_calico.tests.rig.neutron import (
    FIRST_RELEASE_WITH_PERIODIC_WORKERS,
    LAST_RELEASE_WITH_NEUTRON_SERVER,
    Neutron,
    installed_release,
)
from networking_calico.tests.rig.seed import seed
from networking_calico.tests.rig.waiting import eventually

SERVICES = [
    *[False] * (installed_release() <= LAST_RELEASE_WITH_NEUTRON_SERVER),
    *[True] * (installed_release() >= FIRST_RELEASE_WITH_PERIODIC_WORKERS),
]


def startup_result(neutron):
    """The ID of the process that ran the resync, and its result."""
    line = r" (\d+) \w+ networking_calico.* Startup resync result: (\{.*\})"
    found = eventually(lambda: re.search(line, neutron.workers.log_of_this_run()), 60)
    return int(found[1]), json.loads(found[2])


@pytest.mark.parametrize("wsgi", SERVICES, ids=lambda wsgi: "wsgi" if wsgi else "neutron-server")
def test_the_workers_wait_for_etcd_and_then_run(own_neutron, etcd, database, wsgi):
    seed(database, ports=3)
    old_options = {"resync_interval_secs": 60, "resync_max_interval_secs": 3600}
    neutron = own_neutron(overrides={"calico": old_options}, wsgi=wsgi)
    etcd.stop()
    neutron.workers.start()
    eventually(lambda: "startup resync will try again: can't reach etcd" in neutron.log(), 60)
    etcd.start()

    resync_pid, result = startup_result(neutron)
    assert (result["ok"], result["phases"]["endpoints"]["created"]) == (True, 3)
    leader_pid = int(eventually(lambda: etcd.get(ELECTION_KEY)).rpartition(":")[2])
    # Only neutron-periodic-workers 25 and 26 have no process to give.
    shares_a_process = wsgi and neutron.release <= LAST_RELEASE_WITH_NEUTRON_SERVER
    assert len({resync_pid, leader_pid, neutron.workers.pid}) == (1 if shares_a_process else 3)
    assert re.search('Deprecated: Option "resync_interval_secs"', neutron.log())
    eventually(lambda: etcd.get("/calico/compaction/v1/trigger"))

    neutron.workers.stop()
    assert etcd.get(ELECTION_KEY) is None
    assert "Traceback" not in "".join(re.findall(".*networking_calico.*", neutron.log()))


def test_the_startup_resync_outwaits_the_database(own_neutron, etcd, database, mariadb):
    seed(database, ports=3)
    # oslo.db tries again by itself, for 100 s by default, before we hear of a failure.
    neutron = own_neutron(overrides={"database": {"max_retries": 1, "retry_interval": 1}})
    # Neutron can't start without its database, so etcd holds the resync back until that is gone.
    etcd.stop()
    neutron.workers.start()
    eventually(lambda: "startup resync will try again: can't reach etcd" in neutron.log(), 60)
    mariadb.stop()
    etcd.start()

    eventually(lambda: re.search("startup resync will try again: .*database", neutron.log()), 60)
    mariadb.start()

    result = startup_result(neutron)[1]
    assert (result["ok"], result["phases"]["endpoints"]["created"]) == (True, 3)


def test_sigterm_does_not_wait_for_the_startup_resync(own_neutron, etcd, database):
    seed(database, ports=3)
    neutron = own_neutron()

    with database.reads_held_up() as wait_for_reader:
        neutron.workers.start()
        wait_for_reader()
        # After 60 s oslo.service would end a worker that still waits.
        neutron.workers.stop(timeout=30)

    assert "Startup resync result" not in neutron.log()
    assert etcd.count(ENDPOINTS) == 0


def test_a_restart_repairs_with_always_and_not_with_never(own_neutron, etcd, database):
    seed(database, ports=3)
    neutron = own_neutron(overrides={"calico": {"startup_resync": "Never"}})
    etcd.put(f"{ENDPOINTS}stale", "{}")

    neutron.workers.start()
    eventually(lambda: "Absorbed 0 hosts" in neutron.log(), 60)
    neutron.workers.stop()
    assert list(etcd.dump(ENDPOINTS)) == [f"{ENDPOINTS}stale"]
    assert "resync" not in "".join(re.findall(" networking_calico.*", neutron.log())).lower()

    neutron.configure({"calico": {"startup_resync": "always"}})
    neutron.workers.start()
    counts = startup_result(neutron)[1]["phases"]["endpoints"]
    assert (counts["created"], counts["deleted"]) == (3, 1)
    Cloud(neutron, etcd, database).assert_in_sync()


def test_the_startup_resync_heeds_the_delete_guard(own_neutron, etcd):
    etcd.put_many({f"{ENDPOINTS}another-cloud-{number}": "{}" for number in range(10)})
    neutron = own_neutron()

    neutron.workers.start()

    assert "--allow-mass-delete" in startup_result(neutron)[1]["error"]
    neutron.workers.stop()
    assert len(re.findall("ERROR .*Startup resync result", neutron.log())) == 1
    assert etcd.count("/calico/resources/") == 10


def test_a_bad_value_stops_start_up_with_a_clear_message(own_neutron):
    neutron = own_neutron(overrides={"calico": {"startup_resync": "sometimes"}})

    message = "[calico] startup_resync is not valid: Valid values are [always, never]"
    assert message in neutron.failure_to_start()


@pytest.fixture
def lone_database(folder, shared_mariadb, mariadb_databases):
    """On a server of its own, which no other test's Neutron uses."""
    with type(shared_mariadb)(folder / "lone") as server:
        yield mariadb_databases.create(server)


def test_an_idle_server_sends_few_statements(folder, etcd, lone_database, request):
    def statements_and_time_after_advances(count):
        def serial():
            return int(etcd.raw(MARKER_KEY).split()[0])

        goal = serial() + count
        eventually(lambda: serial() >= goal, 120)
        [row] = lone_database.execute("SHOW GLOBAL STATUS LIKE 'Questions'")
        return int(row["Value"]), time.monotonic()

    neutron = Neutron(folder / "neutron", lone_database, etcd)
    request.addfinalizer(neutron.close)
    neutron.workers.start()
    startup_result(neutron)

    before, began = statements_and_time_after_advances(1)
    after, ended = statements_and_time_after_advances(5)

    # On SQLAlchemy 1.4, oslo.db checks a connection with a statement, which adds one to every two.
    limit = 15 if sqlalchemy.__version__ >= "2" else 22
    # A busy machine can only lower the rate.
    assert (after - before) / (ended - began) <= limit
