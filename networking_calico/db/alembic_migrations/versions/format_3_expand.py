"""Add the tables of turns and of drift, and the columns for the pair, the watch and the queue."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "calico_3_expand"
down_revision = "calico_2_expand"


def upgrade() -> None:
    _create_table(
        "calico_turns",
        sa.Column("name", sa.String(32), primary_key=True, server_default=""),
        _number("turn"),
    )
    _create_table(
        "calico_drift",
        sa.Column("id", sa.String(64), primary_key=True, server_default=""),
        _text("namespace", 63),
        sa.Column("etcd_key", sa.Text),
        _text("state", 16),
        sa.Column("is_orphan", sa.Boolean, nullable=False, server_default=sa.false()),
        *map(_number, ("repairs", "since", "seen_at", "due_at")),
    )
    _add_columns(
        "calico_markers",
        _text("pair_id", 32),
        _text("pair_earlier", 2048, "{}"),
        _text("other_neutron", 255),
        *map(_number, ("still_revision", "worker_seen_at", "last_rewind_at")),
        *map(_number, ("checked_revision", "checked_at", "history_bytes")),
    )
    _add_columns(
        "calico_pending",
        _text("closes_for", 255),
        sa.Column("accounted", sa.Integer, nullable=False, server_default="0"),
        _text("user_id", 64),
        _text("project_id", 64),
    )


def _text(name: str, length: int, default: str = "") -> "sa.Column[str]":
    return sa.Column(name, sa.String(length), nullable=False, server_default=default)


def _number(name: str) -> "sa.Column[int]":
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0")


def _create_table(name: str, *columns: "sa.Column[Any]") -> None:
    table = sa.Table(name, sa.MetaData(), *columns, mysql_engine="InnoDB")
    op.execute(sa.schema.CreateTable(table, if_not_exists=True))


def _add_columns(table: str, *columns: "sa.Column[Any]") -> None:
    present = set()
    if not op.get_context().as_sql:
        present = {each["name"] for each in sa.inspect(op.get_bind()).get_columns(table)}
    for column in columns:
        if column.name not in present:
            op.add_column(table, column)
