"""Neutron's database: an engine of our own, consistent snapshots, and writes to our tables."""

import contextlib
import functools
import os
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import exception as db_exception
from oslo_db import options
from oslo_db.sqlalchemy import engines

from networking_calico.config.settings import read_option
from networking_calico.db import tables
from networking_calico.util.errors import Error, InputError, UnavailableError

# From 1000 values on, MariaDB turns IN into a subquery, and old SQLite refuses it.
_LONGEST_IN_LIST = 999
# The server checks the user's rights for this, and runs nothing.
_PLAN_OF_A_WRITE = sa.text(f"EXPLAIN UPDATE {tables.markers.name} SET resets = resets")
# MySQL's error numbers for a right that is lacking, and PostgreSQL's code.
_DENIED = {1044, 1142, 1143, 1227, "42501"}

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


def in_lists(values: Iterable[str]) -> Iterator[list[str]]:
    """The values in order, cut into lists that are short enough for IN."""
    listed = sorted(values)
    for start in range(0, len(listed), _LONGEST_IN_LIST):
        yield listed[start : start + _LONGEST_IN_LIST]


class IdRange(NamedTuple):
    """The IDs above ``after`` and up to ``last``, in the database's order. None is no limit."""

    after: str | None
    last: str | None


Ids = Collection[str] | IdRange | None  # None stands for all


class Query:
    """A SELECT that can be narrowed to some values of its first column. Built once, run often."""

    def __init__(self, statement: Any) -> None:
        self.for_all = statement
        self._first = statement.selected_columns[0]
        self.for_some = statement.where(self._first.in_(sa.bindparam("ids", expanding=True)))
        self._between = functools.cache(self._build_between)

    def for_range(self, ids: IdRange) -> Any:
        """Run it with the range's fields as its parameters."""
        return self._between(ids.after is not None, ids.last is not None)

    def _build_between(self, has_after: bool, has_last: bool) -> Any:
        statement = self.for_all
        if has_after:
            statement = statement.where(self._first > sa.bindparam("after"))
        return statement.where(self._first <= sa.bindparam("last")) if has_last else statement


class Snapshot:
    """One transaction's view of the database."""

    def __init__(self, connection: "sa.Connection") -> None:
        self._connection = connection

    def rows(self, query: Query, ids: Ids) -> Sequence[Any]:
        """The rows whose first column is exactly one of ``ids``."""
        if ids is None:
            return self.fetch(query.for_all)
        if isinstance(ids, IdRange):
            return self.fetch(query.for_range(ids), **ids._asdict())
        found: list[Any] = []
        # Neutron's IDs are ASCII, and the connection's character set may lack other text.
        for listed in in_lists(filter(str.isascii, ids)):
            some = self.fetch(query.for_some, ids=listed)
            # The server's comparison may ignore letter case.
            found += (row for row in some if row[0] in ids)
        return found

    def grouped(self, query: Query, ids: Ids) -> dict[str, tuple[Any, ...]]:
        """Group the rows by their first column. Each group is a sorted tuple of the rest."""
        found: dict[str, list[Any]] = defaultdict(list)
        for row in self.rows(query, ids):
            found[row[0]].append(row[1:])
        return {key: tuple(sorted(rest)) for key, rest in found.items()}

    def fetch(self, statement: Any, **parameters: object) -> Sequence[Any]:
        """Return the driver's raw tuples, several times quicker to unpack than ``Row`` objects."""
        result = self._connection.execute(statement, parameters)
        with contextlib.closing(result):
            rows: Sequence[Any] = result.cursor.fetchall()
        return rows


class Database:
    """Hands out connections. ``engine`` must connect to the primary, never to a replica."""

    def __init__(self, engine: "sa.Engine") -> None:
        self.engine = engine

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """A new transaction on a connection of its own. It takes no row locks."""
        with self._connected("read") as connection:
            connection.begin()  # Closing the connection rolls back, so no COMMIT is needed.
            # As a default for the session, this would make PostgreSQL fail our concurrent updates.
            if connection.dialect.name == "postgresql":
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield Snapshot(connection)

    @contextlib.contextmanager
    def autocommit(self) -> Iterator["sa.Connection"]:
        """For writes to our tables. Each statement commits, so a paused process holds no lock."""
        with self._connected("write to") as connection:
            is_server = connection.dialect.name != "sqlite"
            options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT"} if is_server else {}
            with (configured := connection.execution_options(**options)).begin():
                yield configured

    def on_connecting(self, call: Callable[[], None]) -> None:
        sa.event.listen(self.engine, "connect", lambda *_: call())

    def is_read_only(self) -> bool:
        with self.snapshot() as snapshot:
            return bool(snapshot.fetch(sa.select(tables.IsReadOnly()))[0][0])

    def why_writes_are_denied(self) -> str:
        """The server's words, if our user may not write to our tables. This writes nothing."""
        with self.snapshot() as snapshot:
            try:
                snapshot.fetch(_PLAN_OF_A_WRITE)
            except (sa.exc.SQLAlchemyError, db_exception.DBError) as error:
                cause = _drivers_error(error)
                if not _DENIED.intersection([getattr(cause, "pgcode", None), *cause.args[:1]]):
                    raise
                return reason_of(error)
        return ""

    @functools.cached_property
    def installed(self) -> tables.Installed:
        """Asked once. Inside Neutron, that is after the tables have been upgraded."""
        with self._connected("read") as connection:
            return tables.installed_in(connection)

    @contextlib.contextmanager
    def _connected(self, purpose: str) -> Iterator["sa.Connection"]:
        engine = self.engine
        try:
            connection = engine.connect()
        except Exception as error:  # noqa: BLE001 - a driver raises anything at a bad parameter
            raise UnavailableError(
                f"can't connect to Neutron's database: {reason_of(error)}; check that it is "
                "running, and [database] connection"
            ) from None
        driver: Any = engine.dialect.dbapi
        try:
            with connection:
                yield connection
        except (sa.exc.SQLAlchemyError, db_exception.DBError, driver.Error) as error:
            if not isinstance(error, db_exception.DBConnectionError) and _lacks_neutrons_tables(
                engine
            ):
                raise Error(
                    f"database {engine.url.database!r} has no Neutron tables; check "
                    "[database] connection"
                ) from None
            raise UnavailableError(
                f"can't {purpose} Neutron's database: {reason_of(error)}"
            ) from None


def _lacks_neutrons_tables(engine: "sa.Engine") -> bool:
    try:
        return not sa.inspect(engine).has_table("ports")
    except (sa.exc.SQLAlchemyError, db_exception.DBError):
        return False


def reason_of(error: Exception) -> str:
    """The driver's error message, without the statement and the links that SQLAlchemy adds."""
    return str(_drivers_error(error)).partition("\n")[0]


def _drivers_error(error: Exception) -> Exception:
    inner = getattr(error, "inner_exception", None) or error
    return getattr(inner, "orig", None) or inner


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
        # First, so that SQLAlchemy takes our isolation level for the one to go back to.
        sa.event.listen(engine, "connect", _give_transactions_one_view, insert=True)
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


def _give_transactions_one_view(dbapi_connection: Any, _record: Any) -> None:
    """The server's default may be READ COMMITTED."""
    with contextlib.closing(dbapi_connection.cursor()) as cursor:
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")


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
