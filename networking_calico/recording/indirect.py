"""Find the row changes that a flush of SQLAlchemy's session doesn't show.

- A bulk INSERT, UPDATE or DELETE names no objects, so its rows are read before and after it.
- A foreign key may cascade, which SQLAlchemy never sees. Neutron's "in use" checks take no lock, so
  that can happen even to a parent that Neutron refuses to delete while it has children.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.sql import visitors

from networking_calico.recording.targets import PART_OF, WITH_TARGETS, RowChange
from networking_calico.sources import schema as s

_Key = tuple[Any, ...]
_Rows = dict[_Key, dict[str, Any]]

_KEYS_PER_READ = 500


# Cascades into these tables need no query. Such a row's only target is its own object, and the
# deletion of that object has been recorded already.
_PLAIN_PARTS = (s.port_security, s.port_groups, s.port_dns, s.port_qos, s.routes, s.dns_servers)
_IMPLIED_BY_PARENT = {(table.name, PART_OF[table][1]) for table in _PLAIN_PARTS}


def table_name_of(statement: Any) -> str:
    """The table that a statement writes, or ``""`` if it is a query or plain text."""
    if not getattr(statement, "is_dml", False):
        return ""
    return getattr(getattr(statement.table, "element", statement.table), "name", "")


class BulkStatement:
    """Finds what one statement changes. Make it just before the statement runs.

    It locks only the rows that the statement will.
    """

    def __init__(
        self, connection: "sa.Connection", statement: Any, parameters: Sequence[Mapping[str, Any]]
    ) -> None:
        self.statement = statement
        self._connection, self._parameters = connection, parameters
        self._name, self._table = table_name_of(statement), statement.table
        if not self._table.primary_key:
            # It was declared with sqlalchemy.table(), and may lack columns too.
            self._table = sa.Table(
                self._name, sa.MetaData(), autoload_with=connection, resolve_fks=False
            )
        self._key_names = [column.name for column in self._table.primary_key]
        if statement.is_insert:
            self._keys, self._assigned = self._inserted_keys(), set(self._table.c.keys())
            self._matched = self._read_keys(self._keys)
            # An upsert may meet another unique key, and so update a row that it doesn't name.
            is_upsert = statement._post_values_clause is not None
            self._knows_keys = bool(self._keys) and not is_upsert
        else:
            self._matched = self._read_matching()
            self._keys, self._assigned = list(self._matched), self._assigned_columns()
            self._knows_keys = not (self._matched and self._assigned.intersection(self._key_names))
            if not self._knows_keys:
                self._assigned = set(self._table.c.keys())  # The old row goes as a whole.
        # If only the database can tell the new rows' keys, compare the whole table, with no lock.
        self._others = {} if self._knows_keys else self._read(sa.select(self._table))

    def expected(self) -> list[RowChange]:
        """The existing rows that it will delete or may update, with their present values."""
        is_delete = self.statement.is_delete
        updated = None if is_delete else self._assigned
        return [RowChange(self._name, row, updated, is_delete) for row in self._matched.values()]

    def made(self) -> Iterator[RowChange]:
        """After an INSERT or an UPDATE has run: what it changed."""
        before = self._others | self._matched
        if self._knows_keys:
            after = self._read_keys(self._keys)
        else:
            after = self._read(sa.select(self._table))
            # Their primary keys changed. They come again below, as if they had been inserted.
            for key in before.keys() - after.keys():
                yield RowChange(self._name, before[key], self._assigned)
        for key, new in after.items():
            if (old := before.get(key)) is None:
                yield RowChange(self._name, new)
            elif replaced := {name: value for name, value in old.items() if value != new[name]}:
                yield RowChange(self._name, new, list(replaced), replaced=replaced)

    def _inserted_keys(self) -> list[_Key]:
        """Empty, unless every row's primary key is given as plain values."""
        compiled = self.statement.compile(
            dialect=self._connection.dialect, column_keys=list(self._parameters[0])
        )
        rows = map(compiled.construct_params, self._parameters)
        keys = [tuple(map(row.get, self._key_names)) for row in rows]
        return [] if any(None in key for key in keys) else keys

    def _assigned_columns(self) -> set[str]:
        if self.statement.is_delete:
            return set()
        # SQLAlchemy has no public name for the SET clause. Parameters named for columns add to it.
        ordered = getattr(self.statement, "_ordered_values", None)
        columns = (*(self.statement._values or dict(ordered or ())), *self._parameters[0])
        return {getattr(column, "name", column) for column in columns}

    def _read_matching(self) -> _Rows:
        query = sa.select(self._table).with_for_update()
        if (where := self.statement.whereclause) is not None:
            if self._table is not self.statement.table:
                where = visitors.replacement_traverse(where, {}, self._own_column)
            query = query.where(where)
        rows: _Rows = {}
        for parameters in self._parameters:
            rows |= self._read(query, parameters)
        return rows

    def _own_column(self, element: Any, **_: Any) -> Any:
        is_written = getattr(element, "table", None) is self.statement.table
        return self._table.c[element.name] if is_written else None

    def _read_keys(self, keys: Sequence[_Key]) -> _Rows:
        key = sa.tuple_(*self._table.primary_key)
        rows: _Rows = {}
        for start in range(0, len(keys), _KEYS_PER_READ):
            some = keys[start : start + _KEYS_PER_READ]
            rows |= self._read(sa.select(self._table).where(key.in_(some)))
        return rows

    def _read(self, query: Any, parameters: Mapping[str, Any] | None = None) -> _Rows:
        rows = self._connection.execute(query, parameters or {}).mappings()
        return {tuple(row[name] for name in self._key_names): dict(row) for row in rows}


class _ForeignKey(NamedTuple):
    child: str
    columns: Mapping[str, str]  # each of the child's, with the parent's that it refers to
    deletes: bool  # otherwise it sets the columns to NULL or to their defaults


class Cascades:
    """The foreign keys by which a delete reaches a table that has targets, in any number of steps.

    They are read from the database. Neutron's models may differ from what its migrations made, and
    a process need not have imported them all.
    """

    def __init__(self, connection: "sa.Connection") -> None:
        inspector, by_parent = sa.inspect(connection), defaultdict(list)
        tables = list(WITH_TARGETS)
        for child in tables:
            for key in inspector.get_foreign_keys(child):
                action = key.get("options", {}).get("ondelete", "").upper()
                columns = dict(
                    zip(key["constrained_columns"], key["referred_columns"], strict=True)
                )
                is_implied = (child, *columns) in _IMPLIED_BY_PARENT
                if action in ("CASCADE", "SET NULL", "SET DEFAULT") and not is_implied:
                    parent = key["referred_table"]
                    by_parent[parent].append(_ForeignKey(child, columns, action == "CASCADE"))
                    if parent not in tables:
                        tables.append(parent)
        self._by_parent: dict[str, list[_ForeignKey]] = dict(by_parent)

    def referred_columns(self, table: str) -> list[str]:
        """The columns that ``changes`` needs of a deleted row. Empty if nothing goes with it."""
        keys = self._by_parent.get(table, ())
        return sorted({name for key in keys for name in key.columns.values()})

    def lock(self, connection: "sa.Connection", table: str, row: Mapping[str, Any]) -> None:
        """Lock a parent, so that it gains no child between ``changes`` and its delete."""
        names = self.referred_columns(table)
        _read_locked(connection, table, names, {name: row[name] for name in names})

    def changes(
        self, connection: "sa.Connection", table: str, row: Mapping[str, Any]
    ) -> Iterator[RowChange]:
        """What the delete of a locked row will do to the tables that have targets.

        A locking read gives the latest rows, which the transaction's snapshot may lack. The delete
        would take the same locks, also from parent to child.
        """
        going = [(table, row)]
        for parent, values in going:
            for child, columns, deletes in self._by_parent.get(parent, ()):
                ours = WITH_TARGETS[child].c.keys() if child in WITH_TARGETS else []
                names = sorted({*ours, *columns, *self.referred_columns(child)})
                wanted = {own: values[referred] for own, referred in columns.items()}
                for found in _read_locked(connection, child, names, wanted):
                    if ours and deletes:
                        yield RowChange(child, found, is_delete=True)
                    elif ours:
                        emptied = found | dict.fromkeys(columns)
                        yield RowChange(child, emptied, list(columns), replaced=wanted)
                    if deletes and child in self._by_parent and (child, found) not in going:
                        going.append((child, found))


def _read_locked(
    connection: "sa.Connection", table_name: str, names: list[str], wanted: Mapping[str, Any]
) -> list[dict[str, Any]]:
    table = sa.table(table_name, *map(sa.column, names))
    rows = sa.select(table).where(*(table.c[name] == value for name, value in wanted.items()))
    return list(map(dict, connection.execute(rows.with_for_update()).mappings()))
