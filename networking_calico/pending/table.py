"""The table of pending work, ``calico_pending``, and its rows as plain values.

A row says that its target may be wrong in etcd. It is added in the transaction that changes the
target, and ``processor.py`` says what then becomes of it. Two rules keep a change from being lost:

- A row is deleted only by a process that read it, and then either reconciled its target or added a
  newer row for that target.
- Rows are always addressed by their IDs, never by a range: transactions commit out of order.
"""

import enum
import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from networking_calico import mirror
from networking_calico.db.database import Database, in_lists
from networking_calico.db.tables import (
    FROM_BACKUP,
    Now,
    decoded,
    encoded,
    is_due,
    pending,
    storable,
)
from networking_calico.mirror.groups import OF_CHANGED_ADDRESSES
from networking_calico.model.plan import KEY, Target

# Asks for a port's status to be checked after a rebind. That writes to Neutron, not to etcd.
STATUS = "status of port"
# Stands in ``closes_for`` for an object that has no project.
NO_PROJECT = "-"
# Taking a row makes it due this much later. If the taker dies, another then takes it.
LEASE_SECONDS = 10
# The furthest ahead that a row is ever made due. A large value is rewritten at most this often.
LONGEST_DELAY_SECONDS = 15
# A row of this age is reported as stuck.
STUCK_SECONDS = 60

SIZED_KINDS = tuple(each.target_kind for each in mirror.TYPES if each.estimate_sizes)


# For the log, a row counts as backlog once it has been attempted and is older than this.
_BACKLOG_AFTER_SECONDS = 1
# Work that closes no traffic gets at least one row in this many, so that it can't starve.
_SHARE_OF_OTHER_WORK = 8
_KINDS = [*mirror.TYPE_OF_TARGET, *sorted(mirror.FAN_OUT_KINDS), KEY, STATUS]
# After the clock has stepped back, a row seems to come from the future.
_AGE = sa.case((pending.c.created_at < Now(), Now() - pending.c.created_at), else_=0)
_COLUMNS = (
    "id kind target large request_id attempts last_error closes_for accounted user_id project_id"
)
# Skip unknown kinds: during a rolling upgrade, the servers of the newer release take those.
_IS_CURRENT = pending.c.kind.in_(_KINDS)
_IS_FROM_BACKUP = pending.c.kind.in_([FROM_BACKUP + kind for kind in _KINDS])
_CLOSES = pending.c.closes_for != ""
# A row from a backup that closes nothing, or nothing more, waits for the operator's resync.
_IS_ACTIVE = _IS_CURRENT | (_IS_FROM_BACKUP & _CLOSES)
_SELECT_ANY = sa.select(*(pending.c[name] for name in _COLUMNS.split()), _AGE)
_SELECT = _SELECT_ANY.where(_IS_ACTIVE)
_INSERT = pending.insert().values(
    created_at=Now() - sa.bindparam("age"), due_at=Now() + sa.bindparam("delay")
)
_IS_DUE = is_due(pending.c.due_at, LONGEST_DELAY_SECONDS)
_IS_STATUS = pending.c.kind == STATUS
# Policies and sets go before ports: they are few, and each may affect many ports.
_OLDEST_FIRST = (pending.c.kind.not_in([*SIZED_KINDS, OF_CHANGED_ADDRESSES]), pending.c.due_at)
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


class Caller(NamedTuple):
    """The API request behind a change, for the log. Each part is "" if there is none."""

    request_id: str = ""
    user_id: str = ""
    project_id: str = ""


class Row(NamedTuple):
    """One target that is waiting. Only its lease changes in place: other changes make a new row."""

    id: str
    target: Target
    large: bool = False  # part of a change that must not delay small ones
    request_id: str = ""
    attempts: int = 0  # how often it was taken before now; the table's count includes this time
    last_error: str = ""
    # A project that may lose traffic by this change, which makes this a *closing row*; or "". A
    # change that affects several projects gets a row for each.
    closes_for: str = ""
    # Attempts whose result was recorded, success or failure. If ``attempts`` is greater, a writer
    # died, and may have left a stray key.
    accounted: int = 0
    user_id: str = ""  # who made the request
    project_id: str = ""  # of that user's token, which need not own the object
    age: int = 0  # in seconds
    # It came back with a restored database, or may have been lost in a failover. Only its losses
    # are written until an operator resyncs.
    is_from_backup: bool = False
    delay: int = 0  # for a new row, the seconds until it is due
    is_leased: bool = False  # for a new row: its creator will process it at once

    @property
    def is_in_doubt(self) -> bool:
        """Whether a writer may have died on it, and left a key that no row names."""
        return self.attempts > self.accounted

    @property
    def caller(self) -> Caller:
        return Caller(self.request_id, self.user_id, self.project_id)

    def made_by(self, caller: Caller) -> "Row":
        return self._replace(**caller._asdict())

    def renewed(self, **changes: Any) -> "Row":
        """A copy with a new ID, to replace this row."""
        return self._replace(**{"id": uuid.uuid4().hex, "is_leased": False, **changes})


def new_row(target: Target, delay: int = 0) -> Row:
    return Row(uuid.uuid4().hex, target, delay=delay)


def merged(rows: Iterable[Row]) -> list[Row]:
    """Merge the rows of each target into one, or into one for each project that they close for.

    The result has the first row's delay and caller, and the greatest age and number of attempts.
    Rows from a backup stay apart from newer ones.
    """
    by_target: dict[tuple[Target, bool], list[Row]] = defaultdict(list)
    for row in rows:
        by_target[row.target, row.is_from_backup].append(row)
    return [row for own in by_target.values() for row in (_merged(own) if own[1:] else own)]


def _merged(rows: list[Row]) -> list[Row]:
    first, attempts = rows[0], max(row.attempts for row in rows)
    # For a policy or a set, the first row's flag wins, because it is the latest estimate.
    is_measured = first.target.kind in SIZED_KINDS
    with_history = first._replace(
        large=first.large and (is_measured or all(row.large for row in rows)),
        attempts=attempts,
        accounted=0 if any(row.is_in_doubt for row in rows) else attempts,
        last_error=next((row.last_error for row in rows if row.last_error), ""),
        age=max(row.age for row in rows),
    )
    projects = {row.closes_for for row in rows} - {""}
    return [with_history.renewed(closes_for=each) for each in sorted(projects)] or [with_history]


def smallest_within(backlogs: Mapping[str, int], limit: float) -> list[str]:
    """Pick projects, those with the smallest backlog first, up to ``limit`` in all."""
    in_order = sorted(backlogs, key=backlogs.__getitem__)
    return [each for each in in_order if (limit := limit - backlogs[each]) >= 0]


class Lane(enum.Enum):
    """The parts of the table. Each has a thread in a worker, so that none waits for another."""

    SMALL = "pending work"
    LARGE = "large pending work"
    STATUS = "check of rebound ports"


class Summary(NamedTuple):
    """The rows that have failed, or have waited longer than usual."""

    rows: int
    oldest_age: int


class Overview(NamedTuple):
    """The whole table, for an operator."""

    rows: int
    oldest_age: int
    last_error: str  # of the oldest row that has one


def insert(connection: "sa.Connection", rows: Iterable[Row]) -> None:
    """Add rows in the connection's transaction, if it has one."""
    if values := list(map(_values, rows)):
        connection.execute(_INSERT, values)


class PendingTable:
    """Reads and writes the table. Each statement commits, so a paused process holds no lock."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, rows: Collection[Row]) -> None:
        if rows:
            with self._database.autocommit() as connection:
                _bulk_insert(connection, list(rows))

    def lanes_with_work(self) -> set[Lane]:
        """The lanes that have a row which is due."""
        parts = sa.select(pending.c.kind, pending.c.large).distinct().where(_IS_ACTIVE, _IS_DUE)
        with self._database.snapshot() as snapshot:
            found = snapshot.fetch(parts)
        return {
            Lane.STATUS if kind == STATUS else Lane.LARGE if large else Lane.SMALL
            for kind, large in found
        }

    def take_due(self, lane: Lane, limit: int) -> list[Row]:
        """Lease rows, those that close traffic first. Two workers may, rarely, both get a row."""
        if lane is Lane.STATUS:
            of_lane = _IS_STATUS
        else:
            of_lane = ~_IS_STATUS & (pending.c.large == (lane is Lane.LARGE))
        due = _SELECT.where(of_lane, _IS_DUE)
        rows = self._read(due.order_by(~_CLOSES, *_OLDEST_FIRST).limit(limit))
        for_others = limit // _SHARE_OF_OTHER_WORK
        if sum(bool(row.closes_for) for row in rows) >= limit - for_others:
            rows = self._read(due.where(~_CLOSES).order_by(*_OLDEST_FIRST).limit(for_others))
            # Projects with few such rows go ahead of one with many.
            few = smallest_within(self.closing_backlogs(), limit - len(rows))
            order = (pending.c.closes_for.not_in(few), *_OLDEST_FIRST)
            rows += self._read(due.where(_CLOSES).order_by(*order).limit(limit - len(rows)))
        if not rows:
            return []
        # A batch may be cut short, so the projects with the fewest revocations go first in it too.
        backlogs = Counter(row.closes_for for row in rows)
        rows.sort(key=lambda row: backlogs[row.closes_for] if row.closes_for else math.inf)
        with self._database.autocommit() as connection:
            leased = connection.execute(_LEASE, {"ids": [row.id for row in rows]}).rowcount
        return rows if leased else []

    def closing_backlogs(self) -> dict[str, int]:
        """For each project, how many of its rows may close traffic."""
        project = pending.c.closes_for
        counts = sa.select(project, sa.func.count()).where(_CLOSES, _IS_ACTIVE).group_by(project)
        with self._database.snapshot() as snapshot:
            return dict(snapshot.fetch(counts))

    def closing_rows(self, project_ids: Collection[str]) -> list[Row]:
        some_of = (_SELECT.where(pending.c.closes_for.in_(some)) for some in in_lists(project_ids))
        return [row for statement in some_of for row in self._read(statement)]

    def targets_of_kinds(self, kinds: Collection[str]) -> set[Target]:
        return {row.target for row in self._read(_SELECT.where(pending.c.kind.in_(sorted(kinds))))}

    def attempted_and_due(self, *, only_closing: bool) -> list[Row]:
        attempted = _SELECT.where(pending.c.attempts > 0, _IS_DUE, ~_IS_STATUS)
        return self._read(attempted.where(_CLOSES) if only_closing else attempted)

    def rows_of(self, targets: Collection[Target], *, with_backups: bool = False) -> list[Row]:
        texts = in_lists({encoded(target.id) for target in targets})
        select = _SELECT_ANY if with_backups else _SELECT_ANY.where(_IS_CURRENT)
        found = (self._read(select.where(pending.c.target.in_(some))) for some in texts)
        return [row for rows in found for row in rows if row.target in targets]

    def refreshed(self, rows: Collection[Row]) -> list[Row]:
        """Bring taken rows up to date: they have aged, and a restore may have marked them.

        If a row has gone and its target has no other, it may have been read from a primary that
        has failed since, and this database may lack its change. So it counts as from a backup. If
        another worker has merely finished it, ``release_rows_from_backup`` frees it within 15 s.
        """
        stored = self.rows_of({row.target for row in rows}, with_backups=True)
        by_id = {row.id: row for row in stored}
        oldest = {row.target: row for row in sorted(stored, key=lambda row: row.age)}
        return [
            row._replace(age=max(row.age, own.age), is_from_backup=own.is_from_backup)
            if (own := by_id.get(row.id) or oldest.get(row.target))
            else row._replace(is_from_backup=True, closes_for="")
            for row in rows
        ]

    def replace(self, old: Iterable[Row], new: Collection[Row]) -> None:
        """Add the new rows, then delete the old.

        Every other row of a new row's target is merged into it. So the table's size follows the
        number of objects that are pending, however often each has changed.
        """
        done = {row.id for row in old}
        stored = self.rows_of({row.target for row in new}, with_backups=True)
        alike = {(row.target, row.is_from_backup) for row in new}
        others = [r for r in stored if r.id not in done and (r.target, r.is_from_backup) in alike]
        added = merged([*new, *others])
        ids = done.union(row.id for row in others)
        if added or ids:
            with self._database.autocommit() as connection:
                _bulk_insert(connection, added)
                is_mysql = connection.dialect.name in ("mysql", "mariadb")
                delete = _DELETE_ON_MYSQL if is_mysql else _DELETE
                for some_ids in in_lists(ids):
                    connection.execute(delete, {"ids": some_ids})

    def release_rows_from_backup(self, is_resynced: Callable[[], bool]) -> None:
        """Make them ordinary rows again, if an operator's resync has accepted the database."""
        rows = self._read(_SELECT_ANY.where(_IS_FROM_BACKUP))
        if not (rows and is_resynced()):
            return
        # With no age, or they would be reported as stuck.
        self.add([row.renewed(is_from_backup=False, large=False, age=0) for row in rows])
        self.replace(rows, ())

    def backlog(self) -> Summary:
        is_attempted = (pending.c.attempts > 0) & ~pending.c.large & ~_IS_STATUS
        is_overdue = is_attempted & (_AGE > _BACKLOG_AFTER_SECONDS) | (_AGE >= STUCK_SECONDS)
        is_waiting = (pending.c.last_error != "") | is_overdue
        summary = sa.select(sa.func.count(), sa.func.max(_AGE)).where(is_waiting, _IS_ACTIVE)
        with self._database.snapshot() as snapshot:
            [(rows, age)] = snapshot.fetch(summary)
        return Summary(rows, age or 0)

    def overview(self) -> Overview:
        counts = _CLOSES | ~_IS_FROM_BACKUP
        totals = sa.select(sa.func.count(), sa.func.max(_AGE)).where(counts)
        errors = sa.select(pending.c.last_error).where(counts, pending.c.last_error != "")
        # Held rows are large and close nothing. They come last, so as not to hide what holds them.
        oldest_first = (pending.c.large & ~_CLOSES, pending.c.created_at)
        with self._database.snapshot() as snapshot:
            [(rows, oldest)] = snapshot.fetch(totals)
            error = snapshot.fetch(errors.order_by(*oldest_first).limit(1))
        return Overview(rows, oldest or 0, error[0][0] if error else "")

    def _read(self, statement: Any) -> list[Row]:
        with self._database.snapshot() as snapshot:
            found = snapshot.fetch(statement)
        return [
            Row(
                row_id, Target(kind.removeprefix(FROM_BACKUP), decoded(target)), bool(large), *rest
            )._replace(is_from_backup=kind.startswith(FROM_BACKUP))
            for row_id, kind, target, large, *rest in found
        ]


def _bulk_insert(connection: "sa.Connection", rows: Sequence[Row]) -> None:
    """Insert in one statement. With Now() among the values, drivers would send one for each row."""
    if not rows:
        return
    now = connection.execute(sa.select(Now())).scalar_one()
    values = list(map(_values, rows))
    for each in values:
        each["created_at"], each["due_at"] = now - each.pop("age"), now + each.pop("delay")
    connection.execute(pending.insert(), values)


def _values(row: Row) -> dict[str, Any]:
    return row._asdict() | {
        "kind": FROM_BACKUP + row.target.kind if row.is_from_backup else row.target.kind,
        "target": encoded(row.target.id),
        "attempts": row.attempts + row.is_leased,
        "last_error": storable(row.last_error),
    }
