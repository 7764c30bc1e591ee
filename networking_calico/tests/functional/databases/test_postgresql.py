"""PostgreSQL, on the releases of Neutron that support it."""

import os
import socket

import pytest

from networking_calico.tests.functional.databases.engines import engine_for
from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.database import PostgreSQLDatabases
from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.postgresql import PostgreSQL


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
