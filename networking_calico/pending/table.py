"""The table of pending work: add, take what is due, finish, replace, summarise.

A row says that its target may be wrong in etcd. A row may be deleted only by whoever read it and
then reconciled its target, or wrote a newer row for it. Transactions commit out of order, so rows
are always addressed by their IDs, never by a range.
"""

import enum
import urllib.parse
import uuid
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from networking_calico import mirror
from networking_calico.db.database import Database, in_lists
from networking_calico.db.tables import Now, pending, storable
from networking_calico.model.targets import KEY, Target

# A kind of target that only pending work has: it is written to Neutron, not to etcd.
STATUS = "status of port"
# Stands in ``closes_for`` for an object that has no project.
NO_PROJECT = "-"
# Whoever takes a row has it to itself for this long.
LEASE_SECONDS = 10

# An attempted row older than this counts as backlog.
_BACKLOG_AFTER_SECONDS = 1
_KINDS = [*mirror.TYPE_OF_TARGET, *sorted(mirror.FAN_OUT_KINDS), KEY, STATUS]
_SIZED_KINDS = [each.target_kind for each in mirror.TYPES if each.estimate_sizes]
_COLUMNS = ("id", "kind", "target", "large", "request_id", "attempts", "last_error")
_COLUMNS += ("closes_for", "accounted")
# Skip unknown kinds: during a rolling upgrade, the servers of the newer release take those.
_SELECT = sa.select(*(pending.c[name] for name in _COLUMNS), Now() - pending.c.created_at).where(
    pending.c.kind.in_(_KINDS)
)
_INSERT = pending.insert().values(
    created_at=Now() - sa.bindparam("age"), due_at=Now() + sa.bindparam("delay")
)
_IS_DUE = pending.c.due_at <= Now()
_IS_STATUS = pending.c.kind == STATUS
_IS_LISTED = pending.c.id.in_(sa.bindparam("ids", expanding=True))
# Force the primary key. MySQL would scan a small table and wait for the rows of Neutron's open
# transactions, while holding locks that their next INSERT needs: a deadlock.
_LEASE = (
    pending.update()
    .with_hint("FORCE INDEX (PRIMARY)", dialect_name="mysql")
    .with_hint("FORCE INDEX (PRIMARY)", dialect_name="mariadb")
    .where(_IS_LISTED, _IS_DUE)
    .values(due_at=Now() + LEASE_SECONDS, attempts=pending.c.attempts + 1)
)
_DELETE = pending.delete().where(_IS_LISTED)
# "attempts >= 0" is always true. MariaDB ignores the hint unless a non-index column is tested.
_DELETE_ON_MYSQL = sa.text(
    "DELETE calico_pending FROM calico_pending FORCE INDEX (PRIMARY) "
    "WHERE id IN :ids AND attempts >= 0"
).bindparams(sa.bindparam("ids", expanding=True))


class Row(NamedTuple):
    """One target that is waiting."""

    id: str
    target: Target
    large: bool = False  # part of a change that must not delay small ones
    request_id: str = ""
    attempts: int = 0  # earlier batches that may have written for it
    last_error: str = ""
    # If the change may close traffic: a project that it concerns. Each such project gets a row.
    closes_for: str = ""
    accounted: int = 0  # how many of the attempts are known to have left no key unrecorded
    age: int = 0  # in seconds
    delay: int = 0  # for a new row, the seconds until it is due
    is_leased: bool = False  # for a new row: its creator will process it at once

    def renewed(self, **changes: Any) -> "Row":
        """A new row that takes over from this one."""
        return self._replace(**{"id": uuid.uuid4().hex, "is_leased": False, **changes})


class Share(enum.Enum):
    """The parts of the table. Each has a thread in a worker, so that none waits for another."""

    SMALL = "pending work"
    LARGE = "large pending work"
    STATUS = "check of rebound ports"


class Summary(NamedTuple):
    """The rows whose last attempt failed, or has not ended in the usual time."""

    rows: int
    oldest_age: int


class Overview(NamedTuple):
    """The whole table, for an operator."""

    rows: int
    oldest_age: int
    stuck_for: int  # the age of the oldest row that has no good reason to wait
    last_error: str  # of the oldest row that has one


def new_row(target: Target, request_id: str = "", delay: int = 0) -> Row:
    return Row(uuid.uuid4().hex, target, request_id=request_id, delay=delay)


def insert(connection: "sa.Connection", rows: Iterable[Row]) -> None:
    """Add rows in the connection's transaction, if it has one."""
    if values := list(map(_values, rows)):
        connection.execute(_INSERT, values)


class PendingTable:
    """Each statement commits by itself, so a process that is paused holds no lock."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, rows: Collection[Row]) -> None:
        if rows:
            with self._database.autocommit() as connection:
                _bulk_insert(connection, list(rows))

    def take_due(self, share: Share, limit: int) -> list[Row]:
        """Lease the rows that have been due longest. Two workers may, rarely, both get a row."""
        if share is Share.STATUS:
            of_share = _IS_STATUS
        else:
            of_share = ~_IS_STATUS & (pending.c.large == (share is Share.LARGE))
        # Groups go ahead of a fan-out's ports. They are rate-limited, so the ports can't starve.
        groups_first = pending.c.kind.not_in(_SIZED_KINDS)
        order = (groups_first, pending.c.due_at) if share is Share.LARGE else (pending.c.due_at,)
        rows = self._read(_SELECT.where(of_share, _IS_DUE).order_by(*order).limit(limit))
        if not rows:
            return []
        with self._database.autocommit() as connection:
            leased = connection.execute(_LEASE, {"ids": [row.id for row in rows]}).rowcount
        return rows if leased else []

    def rows_of(self, targets: Collection[Target]) -> list[Row]:
        texts = {_encoded(target.id) for target in targets}
        found = (self._read(_SELECT.where(pending.c.target.in_(some))) for some in in_lists(texts))
        return [row for rows in found for row in rows if row.target in targets]

    def replace(self, old: Iterable[Row], new: Collection[Row]) -> None:
        """Add the new rows, then delete the old.

        Every other row of a new row's target is merged into it. So the table's size follows the
        number of objects that are pending, however often each has changed.
        """
        done = {row.id for row in old}
        others = [row for row in self.rows_of({row.target for row in new}) if row.id not in done]
        merged = _merged([*new, *others])
        ids = done.union(row.id for row in others)
        if merged or ids:
            with self._database.autocommit() as connection:
                _bulk_insert(connection, merged)
                is_mysql = connection.dialect.name in ("mysql", "mariadb")
                delete = _DELETE_ON_MYSQL if is_mysql else _DELETE
                for some_ids in in_lists(ids):
                    connection.execute(delete, {"ids": some_ids})

    def backlog(self) -> Summary:
        is_old = Now() - pending.c.created_at > _BACKLOG_AFTER_SECONDS
        is_overdue = is_old & (pending.c.attempts > 0) & ~pending.c.large & ~_IS_STATUS
        is_waiting = (pending.c.last_error != "") | is_overdue
        summary = sa.select(sa.func.count(), sa.func.max(Now() - pending.c.created_at))
        with self._database.snapshot() as snapshot:
            [(rows, age)] = snapshot.fetch(summary.where(is_waiting, pending.c.kind.in_(_KINDS)))
        return Summary(rows, age or 0)

    def overview(self) -> Overview:
        age = Now() - pending.c.created_at
        has_failed = pending.c.last_error != ""
        # Large work is rate-limited, so it counts as stuck only if it has failed.
        stuck_for = sa.case((has_failed | ~pending.c.large, age), else_=0)
        totals = sa.select(sa.func.count(), sa.func.max(age), sa.func.max(stuck_for))
        errors = sa.select(pending.c.last_error).where(has_failed).order_by(pending.c.created_at)
        with self._database.snapshot() as snapshot:
            [(rows, oldest, stuck)] = snapshot.fetch(totals.select_from(pending))
            error = snapshot.fetch(errors.limit(1))
        return Overview(rows, oldest or 0, stuck or 0, error[0][0] if error else "")

    def _read(self, statement: Any) -> list[Row]:
        with self._database.snapshot() as snapshot:
            found = snapshot.fetch(statement)
        return [
            Row(row_id, Target(kind, _decoded(target)), bool(large), *rest)
            for row_id, kind, target, large, *rest in found
        ]


def _bulk_insert(connection: "sa.Connection", rows: Sequence[Row]) -> None:
    """Read the clock first: with Now() among the values, drivers send one statement per row."""
    if not rows:
        return
    now = connection.execute(sa.select(Now())).scalar_one()
    values = list(map(_values, rows))
    for each in values:
        each["created_at"], each["due_at"] = now - each.pop("age"), now + each.pop("delay")
    connection.execute(pending.insert(), values)


def _merged(rows: Iterable[Row]) -> list[Row]:
    """One row for each target: the first, with the others' history."""
    by_target: dict[Target, Row] = {}
    for row in rows:
        first = by_target.setdefault(row.target, row)
        if first is not row:
            # For a policy or a set, the first row's flag wins, because it is the latest estimate.
            is_measured = row.target.kind in _SIZED_KINDS
            by_target[row.target] = first._replace(
                large=first.large and (row.large or is_measured),
                attempts=max(first.attempts, row.attempts),
                last_error=first.last_error or row.last_error,
                age=max(first.age, row.age),
            )
    return list(by_target.values())


def _values(row: Row) -> dict[str, Any]:
    return row._asdict() | {
        "kind": row.target.kind,
        "target": _encoded(row.target.id),
        "attempts": row.attempts + row.is_leased,
        "last_error": storable(row.last_error),
    }


def _encoded(text: str) -> str:
    """Percent-encode: a key holds a tenant's text, which the table's character set might refuse."""
    return urllib.parse.quote(text, errors="surrogateescape")


def _decoded(text: str) -> str:
    return urllib.parse.unquote(text, errors="surrogateescape")
