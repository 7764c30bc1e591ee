"""Neutron's database: consistent snapshots of it, and writes to our own tables in it."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_db import exception as db_exception

from networking_calico.errors import Error, UnavailableError

# From 1000 values on, MariaDB turns IN into a subquery, and old SQLite refuses it.
_LONGEST_IN_LIST = 999
_IS_READ_ONLY = {
    **dict.fromkeys(("mysql", "mariadb"), "SELECT CAST(@@read_only AS CHAR) NOT IN ('0', 'OFF')"),
    "postgresql": "SELECT pg_is_in_recovery()",
}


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

    def for_range(self, ids: IdRange) -> Any:
        statement = self.for_all
        if ids.after is not None:
            statement = statement.where(self._first > ids.after)
        return statement if ids.last is None else statement.where(self._first <= ids.last)


class Snapshot:
    """One transaction's view of the database."""

    def __init__(self, connection: "sa.Connection") -> None:
        self._connection = connection

    def rows(self, query: Query, ids: Ids) -> Sequence[Any]:
        """The rows whose first column is exactly one of ``ids``."""
        if ids is None:
            return self.fetch(query.for_all)
        if isinstance(ids, IdRange):
            return self.fetch(query.for_range(ids))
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
        with self._connected("read") as connection, connection.begin():
            if connection.dialect.name != "sqlite":
                # The server's default may be READ COMMITTED, which gives no single view.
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

    def is_read_only(self) -> bool:
        """Whether the server is set up as a replica is. A user's own rights don't count."""
        if not (question := _IS_READ_ONLY.get(self.engine.dialect.name)):
            return False
        with self.snapshot() as snapshot:
            return bool(snapshot.fetch(sa.text(question))[0][0])

    def has_tables(self, names: Iterable[str]) -> bool:
        with self._connected("read") as connection:
            return all(map(sa.inspect(connection).has_table, names))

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
    inner = getattr(error, "inner_exception", None) or error
    return str(getattr(inner, "orig", None) or inner).partition("\n")[0]
