"""Find the rows that the database deletes or changes by itself when a row is deleted.

SQLAlchemy never sees them. Neutron's "in use" checks take no lock, so any foreign key can cascade,
even one whose parent Neutron refuses to delete while it has children.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from networking_calico.recording.row_changes import PART_OF, WITH_TARGETS, RowChange
from networking_calico.sources import schema as s

# A row of these tables calls for nothing but its own object's target. When it goes with that
# object, the object's row has given the target already, so a query would add nothing.
_PLAIN_PARTS = (s.port_security, s.port_groups, s.port_dns, s.port_qos, s.routes, s.dns_servers)
_IMPLIED_BY_PARENT = {(table.name, PART_OF[table][1]) for table in _PLAIN_PARTS}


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
