"""An engine of our own for ``[database]``, for the command and for the driver inside Neutron."""

import contextlib
import os
import urllib.parse
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import options
from oslo_db.sqlalchemy import engines

from networking_calico.config import read_option
from networking_calico.errors import InputError

_PASSED_ON = (
    "connection_parameters",
    "connection_recycle_time",
    "mysql_sql_mode",
    "mysql_wsrep_sync_wait",
)
_CONNECT_SECONDS = 10
# Every Neutron process has this pool beside Neutron's own, so few connections stay open.
_IDLE_CONNECTIONS = 3
_MOST_CONNECTIONS = 20
_KEEPALIVE_PROBES = 5
_WSREP_WAIT_BEFORE_READS = 1


def engine_from(conf: cfg.ConfigOpts, timeout: int = 300) -> "sa.Engine":
    """Check the options and load the driver. Nothing connects yet.

    A connection that has died silently fails after ``timeout`` seconds. On MySQL, so does a
    statement that takes longer than that to begin its reply.
    """
    conf.register_opts(options.database_opts, "database")
    url = _checked_url(read_option(conf, "database", "connection"))
    passed_on = {name: read_option(conf, "database", name) for name in _PASSED_ON}
    try:
        engine: sa.Engine = engines.create_engine(
            _with_timeouts(url, timeout, passed_on["connection_parameters"]),
            max_retries=0,
            max_pool_size=_IDLE_CONNECTIONS,
            max_overflow=_MOST_CONNECTIONS - _IDLE_CONNECTIONS,
            connection_debug=-1,  # Leave the level of SQLAlchemy's logger as Neutron has set it.
            **passed_on,
        )
    except ImportError as error:
        raise InputError(
            f"[database] connection needs the Python module {error.name}; for mysql+pymysql, "
            "install networking-calico[mysql]"
        ) from None
    except (sa.exc.SQLAlchemyError, ValueError, TypeError):
        raise InputError(
            f"[database] connection: can't use this {url.drivername!r} URL; check its scheme and "
            "its parameters"
        ) from None

    if engine.dialect.name in ("mysql", "mariadb"):
        sa.event.listen(engine, "connect", _make_reads_wait_for_galera)
    if engine.dialect.name == "postgresql" and sa.__version__.startswith("1."):
        sa.event.listen(engine, "engine_connect", _roll_back_after_ping)
    return engine


def _checked_url(connection: str | None) -> "sa.URL":
    """Parse the URL. It holds the password, so no error may quote it or the parser's message."""
    if not connection:
        raise InputError("[database] connection is not set; pass the config file that sets it")
    try:
        url = sa.engine.make_url(connection)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("[database] connection is not a database URL") from None
    # What follows an '@' in the password would be parsed as the host, which errors do quote.
    if url.password is not None and connection.split(":", 2)[-1].count("@") > 1:
        raise InputError("[database] connection: write an '@' in the password as %40")
    if not url.database:
        raise InputError("[database] connection names no database")
    if url.get_backend_name() == "sqlite" and not os.access(url.database, os.R_OK):
        raise InputError(f"[database] connection: can't read a SQLite database at {url.database}")
    return url


def _with_timeouts(url: "sa.URL", timeout: int, connection_parameters: str | None) -> "sa.URL":
    """Add our timeouts, except those already set in the URL or in ``connection_parameters``."""
    given = {*url.query, *urllib.parse.parse_qs(connection_parameters or "")}
    ours = _timeout_parameters(url.get_driver_name(), timeout)
    return url.update_query_dict({name: str(ours[name]) for name in ours if name not in given})


def _timeout_parameters(driver: str, timeout: int) -> dict[str, int]:
    connect = {"connect_timeout": min(timeout, _CONNECT_SECONDS)}
    if driver in ("pymysql", "mysqldb"):
        return connect | {"read_timeout": timeout, "write_timeout": timeout}
    if driver in ("psycopg2", "psycopg"):
        # libpq has no read timeout. These notice a peer that has gone, but not one, such as a
        # proxy, that acknowledges our packets and never answers.
        return connect | {
            "tcp_user_timeout": timeout * 1000,
            "keepalives_idle": max(1, timeout // 2),
            "keepalives_interval": max(1, timeout // (2 * _KEEPALIVE_PROBES)),
            "keepalives_count": _KEEPALIVE_PROBES,
        }
    return {}


def _make_reads_wait_for_galera(dbapi_connection: Any, _record: Any) -> None:
    """Set ``wsrep_sync_wait``, so that a read sees what other Galera nodes have committed.

    Any other waits that the operator has asked for stay. MySQL without Galera has no such
    variable, and MariaDB without Galera ignores it.
    """
    with contextlib.closing(dbapi_connection.cursor()) as cursor:
        cursor.execute("SHOW SESSION VARIABLES LIKE 'wsrep_sync_wait'")
        for _, waits in cursor.fetchall():
            cursor.execute(f"SET SESSION wsrep_sync_wait = {int(waits) | _WSREP_WAIT_BEFORE_READS}")


def _roll_back_after_ping(connection: Any, branch: bool) -> None:
    """On SQLAlchemy 1.4, oslo.db pings with ``SELECT 1`` and leaves that transaction open.

    PostgreSQL would then refuse to set the isolation level.
    """
    if not branch:
        connection.connection.rollback()
