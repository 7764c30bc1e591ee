"""PostgreSQL, on the releases of Neutron that support it."""

import os
import socket

import pytest

from networking_calico.tests.functional.databases.engines import engine_for
from networking_calico.tests.functional.databases.neutron import (
    OpenRule,
    resets_noticed,
    running_cloud,
)
from networking_calico.tests.functional.diagnosis.conftest import Healthy
from networking_calico.tests.functional.driver.races import make_overlapping_subnets_at_once
from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.database import PostgreSQLDatabases
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.postgresql import PostgreSQL
from networking_calico.tests.rig.waiting import eventually


@pytest.fixture(scope="module")
def postgresql_databases(session_folder):
    with PostgreSQL(session_folder / "postgresql") as server:
        yield PostgreSQLDatabases(server)


@pytest.fixture
def database(postgresql_databases):
    return postgresql_databases.create()


def test_a_transaction_can_choose_its_isolation_on_a_new_or_a_reused_connection(database):
    with engine_for(database.url) as engine:
        for _ in ("new", "reused"):
            with engine.connect() as connection, connection.begin():
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

                level = connection.exec_driver_sql("SHOW transaction_isolation").scalar()
                assert level == "repeatable read"


def test_the_kernel_gives_up_on_a_silent_peer_after_the_timeout(database):
    with (
        engine_for(database.url, timeout=10, connection_parameters="keepalives_idle=2") as engine,
        engine.connect() as connection,
        socket.socket(fileno=os.dup(connection.connection.fileno())) as tcp,
    ):
        assert tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 10_000  # in ms
        assert tcp.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 2  # the operator's


def test_the_command_fills_etcd_and_then_finds_no_drift(folder, database, etcd, keystone):
    site = Deployment(folder, database, etcd, keystone)
    cloud = site.seed(ports=4)

    assert site.command().result["ok"]

    assert etcd.count(ENDPOINTS) == 4
    assert site.command("--check").returncode == 0
    assert site.command("--port", cloud.ports[0]).result["ok"]


def test_status_finds_a_port_that_stays_unbound(folder, database, etcd, keystone, capsys):
    healthy = Healthy(Deployment(folder, database, etcd, keystone), capsys)

    healthy.site.update_binding(0, vif_type="unbound")

    assert list(healthy.problems()[1]) == ["ports"]


@pytest.fixture(scope="module")
def cloud(session_folder, postgresql_databases):
    folder = session_folder / "postgresql-cloud"
    with (
        Etcd(folder / "etcd") as etcd,
        running_cloud(
            folder, postgresql_databases.create(), etcd, recovery_resync="always"
        ) as cloud,
    ):
        cloud.bring_up_hosts()
        # This writes the cluster's settings.
        assert cloud.resync().result["ok"]
        assert resets_noticed(cloud) == 0
        yield cloud


def test_hooks_follow_a_port_and_a_resync_agrees_with_them(cloud):
    port = cloud.vm_port(cloud.network())
    assert list(cloud.endpoints(port)) == ["host-a"]

    cloud.update_port(port, binding__host_id="host-b")
    assert list(cloud.endpoints(port)) == ["host-b"]

    cloud.felix["host-b"].report(port, "up")
    cloud.await_status(port, "ACTIVE")
    cloud.assert_in_sync()


def test_a_worker_writes_what_a_killed_server_left_pending_in_an_etcd_outage(cloud):
    resets = resets_noticed(cloud)
    rule, port = OpenRule(cloud), cloud.vm_port(cloud.network())
    eventually(lambda: rule.is_open() and cloud.endpoints(port))

    cloud.etcd.stop()
    rule.revoke()
    cloud.api.delete("port", port["id"])
    cloud.neutron.kill()
    cloud.etcd.start()
    cloud.neutron.workers.start()

    eventually(lambda: rule.is_closed() and not cloud.endpoints(port), timeout=60)
    cloud.await_no_pending_work()
    cloud.neutron.start()
    cloud.assert_in_sync()
    assert resets_noticed(cloud) == resets


def test_a_wiped_etcd_is_noticed_once_and_refilled(cloud):
    rule = OpenRule(cloud)
    resets = resets_noticed(cloud)

    cloud.etcd.wipe_data()

    eventually(rule.is_open, timeout=60)
    assert resets_noticed(cloud) == resets + 1


def test_of_ten_overlapping_subnets_made_at_once_one_is_made(cloud):
    # The first round has to insert the row on which the second takes turns.
    for first_address in ("198.20.0.0", "198.21.0.0"):
        assert make_overlapping_subnets_at_once(cloud.api, first_address) == [201] + [409] * 9


def test_a_pair_of_another_projects_address_is_left_out(cloud):
    address = cloud.vm_port(cloud.network())["fixed_ips"][0]["ip_address"]
    network = cloud.network(project_id="b" * 32)

    thief = cloud.vm_port(
        network, project_id="b" * 32, allowed_address_pairs=[{"ip_address": address}]
    )

    assert cloud.endpoint(thief)["spec"]["allowedIps"] == []
