"""The engine's timeouts, pool and session settings, on a plain MariaDB."""

import contextlib
import logging

import pytest
from oslo_db import exception as db_exception

from networking_calico.tests.functional.databases.engines import engine_for, scalar
from networking_calico.tests.rig.waiting import eventually

CONNECTION_ID = "SELECT CONNECTION_ID()"


def test_idle_connections_that_died_silently_are_all_replaced(database, proxy):
    with engine_for(database.url_on_port(proxy.port), timeout=1) as engine:
        with engine.connect() as first, engine.connect() as second:
            dead = {each.exec_driver_sql(CONNECTION_ID).scalar() for each in (first, second)}
        proxy.swallow()

        assert not dead & {scalar(engine, CONNECTION_ID) for _ in dead}


def test_a_statement_on_a_connection_that_died_silently_times_out(database, proxy):
    with engine_for(database.url_on_port(proxy.port), timeout=1) as engine:
        with engine.connect() as connection:
            proxy.swallow()

            with pytest.raises(db_exception.DBConnectionError, match="timed out"):
                connection.exec_driver_sql("SELECT 1")

        assert scalar(engine, "SELECT 1") == 1


def test_a_server_that_never_greets_is_given_up_on(database, mariadb):
    mariadb.pause()

    with (
        engine_for(database.url, timeout=1) as engine,
        pytest.raises(db_exception.DBConnectionError, match="timed out"),
    ):
        engine.connect()


@pytest.mark.parametrize(
    ("query", "parameters"), [("?read_timeout=60", ""), ("", "read_timeout=60")]
)
def test_the_operators_timeout_wins(database, query, parameters):
    with engine_for(database.url + query, timeout=1, connection_parameters=parameters) as engine:
        assert scalar(engine, "SELECT SLEEP(1.5)") == 0


def test_twelve_threads_get_a_connection_each_and_three_are_kept(database, proxy):
    with engine_for(database.url_on_port(proxy.port), timeout=10) as engine:
        with contextlib.ExitStack() as stack:
            for _ in range(12):
                stack.enter_context(engine.connect())
            assert len(proxy.links()) == 12

        eventually(lambda: len(proxy.links()) == 3)


@pytest.mark.parametrize(("configured", "waits"), [(None, 1), (0, 1), (6, 7)])
def test_reads_wait_for_galera_beside_the_operators_own_waits(database, configured, waits):
    with engine_for(database.url, mysql_wsrep_sync_wait=configured) as engine:
        assert scalar(engine, "SELECT @@wsrep_sync_wait") == waits


def test_neutrons_connection_debug_stays_in_force(database, caplog):
    caplog.set_level(logging.DEBUG, "sqlalchemy.engine")

    with engine_for(database.url):
        assert logging.getLogger("sqlalchemy.engine").level == logging.DEBUG
