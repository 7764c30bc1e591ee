"""Our tables as they are now. A change also needs a revision, and a line in docs/formats.rst.

None has a foreign key, or a unique key but its primary one, so they add no lock order to Neutron's.
Times are seconds since the epoch by the database's clock, the one clock that all servers share.
"""

import contextlib
import urllib.parse
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_db import exception as db_exception
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

METADATA = sa.MetaData()

_LONGEST_MESSAGE = 1000
# Goes before the kind of a pending row that came back with a restored database. Releases that don't
# know such a kind leave the row alone.
FROM_BACKUP = "old "


def _table(name: str, *columns: "sa.Column[Any]") -> sa.Table:
    return sa.Table(name, METADATA, *columns, mysql_engine="InnoDB")


pending = _table(
    "calico_pending",
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("kind", sa.String(32), nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("large", sa.Boolean, nullable=False),
    sa.Column("request_id", sa.String(64), nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("last_error", sa.Text, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("due_at", sa.BigInteger, nullable=False),
    sa.Column("closes_for", sa.String(255), nullable=False, server_default=""),
    sa.Column("accounted", sa.Integer, nullable=False, server_default="0"),
    sa.Column("user_id", sa.String(64), nullable=False, server_default=""),
    sa.Column("project_id", sa.String(64), nullable=False, server_default=""),
)
drift = _table(
    "calico_drift",
    sa.Column("id", sa.String(64), primary_key=True, server_default=""),
    sa.Column("namespace", sa.String(63), nullable=False, server_default=""),
    sa.Column("etcd_key", sa.Text),
    sa.Column("state", sa.String(16), nullable=False, server_default=""),
    sa.Column("is_orphan", sa.Boolean, nullable=False, server_default=sa.false()),
    *(
        sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
        for name in ("repairs", "since", "seen_at", "due_at")
    ),
)
# Unused. It stays because version 2 needs it after a rollback.
_table(
    "calico_write_budgets",
    sa.Column("project_id", sa.String(255), primary_key=True),
    sa.Column("repaid_at", sa.BigInteger, nullable=False),
)
markers = _table(
    "calico_markers",
    sa.Column("namespace", sa.String(63), primary_key=True),
    sa.Column("unrepaired", sa.String(16), nullable=False),
    *(
        sa.Column(name, sa.BigInteger, nullable=False)
        for name in (
            *("serial", "revision", "advanced_at", "resets", "noticed_at", "claimed_until"),
            *("lost_at", "lost_revision", "rewound_at", "trusted_at"),
        )
    ),
    sa.Column("pair_id", sa.String(32), nullable=False, server_default=""),
    sa.Column("pair_earlier", sa.String(2048), nullable=False, server_default="{}"),
    sa.Column("other_neutron", sa.String(255), nullable=False, server_default=""),
    *(
        sa.Column(name, sa.BigInteger, nullable=False, server_default="0")
        for name in (
            *("still_revision", "worker_seen_at", "last_rewind_at"),
            *("checked_revision", "checked_at", "history_bytes"),
        )
    ),
)
resyncs = _table(
    "calico_resyncs",
    sa.Column("namespace", sa.String(63), primary_key=True),
    sa.Column("finished_at", sa.BigInteger, nullable=False),
    sa.Column("host", sa.String(255), nullable=False),
    sa.Column("occasion", sa.String(16), nullable=False),
    sa.Column("changes", sa.BigInteger, nullable=False),
    sa.Column("error", sa.Text, nullable=False),
)
turns = _table(
    "calico_turns",
    sa.Column("name", sa.String(32), primary_key=True, server_default=""),
    sa.Column("turn", sa.BigInteger, nullable=False, server_default="0"),
)


class Installed(NamedTuple):
    """Which of our tables a database has. The commands also run before an upgrade has made them."""

    missing: tuple[str, ...] = ()  # of those that its format should have
    is_current: bool = True  # false for the tables of format 2, and for none at all

    @property
    def has_basics(self) -> bool:
        """Whether it has the tables that every format since 2 has."""
        return not set(self.missing).intersection(each.name for each in _OF_FORMAT_2)


_OF_FORMAT_2 = (pending, markers, resyncs)


def installed_in(connection: "sa.Connection") -> Installed:
    present, columns = sa.inspect(connection).get_table_names(), []
    if markers.name in present:
        # Quicker than reflection, which parses the table's whole definition.
        no_rows = connection.exec_driver_sql(f"SELECT * FROM {markers.name} LIMIT 0")
        columns = list(no_rows.keys())
        no_rows.close()
    is_current = markers.c.pair_id.name in columns
    expected = (*_OF_FORMAT_2, drift, turns) if is_current else _OF_FORMAT_2
    return Installed(tuple(each.name for each in expected if each.name not in present), is_current)


def storable(message: str) -> str:
    """The start of a message, in characters that any database takes."""
    return message[:_LONGEST_MESSAGE].encode("ascii", "backslashreplace").decode().replace("\0", "")


def encoded(text: str) -> str:
    """Percent-encode: a key holds a tenant's text, which the table's character set might refuse."""
    return urllib.parse.quote(text, errors="surrogateescape")


def decoded(text: str) -> str:
    return urllib.parse.unquote(text, errors="surrogateescape")


def is_due(time: "sa.Column[int]", longest_delay: int) -> "sa.ColumnElement[bool]":
    """A time that is further off than we ever set one means that the clock has stepped back."""
    return (time <= Now()) | (time > Now() + longest_delay)


def unless_another_wins() -> contextlib.suppress:
    """Ignore losing a race to make the same write: a duplicate key, or on Galera a deadlock."""
    losses = (db_exception.DBDuplicateEntry, db_exception.DBDeadlock, sa.exc.IntegrityError)
    return contextlib.suppress(*losses)


class IsReadOnly(FunctionElement):  # type: ignore[type-arg]
    """Whether the server is set up as a replica is. A user's own rights don't count."""

    inherit_cache = True


@compiles(IsReadOnly)
def _is_read_only(_element: Any, compiler: Any, **_: Any) -> str:
    on_mysql = "CAST(@@read_only AS CHAR) NOT IN ('0', 'OFF')"
    return {"postgresql": "pg_is_in_recovery()", "sqlite": "0"}.get(compiler.dialect.name, on_mysql)


class Now(FunctionElement):  # type: ignore[type-arg]
    """The database's clock."""

    type = sa.BigInteger()
    inherit_cache = True


@compiles(Now)
def _now_on_mysql(*_: Any, **__: Any) -> str:
    return "UNIX_TIMESTAMP()"


@compiles(Now, "postgresql")
def _now_on_postgresql(*_: Any, **__: Any) -> str:
    return "CAST(FLOOR(EXTRACT(EPOCH FROM STATEMENT_TIMESTAMP())) AS BIGINT)"


@compiles(Now, "sqlite")
def _now_on_sqlite(*_: Any, **__: Any) -> str:
    return "CAST((JULIANDAY('now') - JULIANDAY('1970-01-01')) * 86400 AS INTEGER)"
