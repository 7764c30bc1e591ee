"""Add the table on whose row requests for addresses take turns, and the pair's columns."""

import sqlalchemy as sa
from alembic import op

revision = "calico_3_expand"
down_revision = "calico_2_expand"


def upgrade() -> None:
    turns = sa.Table(
        "calico_turns",
        sa.MetaData(),
        sa.Column("name", sa.String(32), primary_key=True, server_default=""),
        sa.Column("turn", sa.BigInteger, nullable=False, server_default="0"),
        mysql_engine="InnoDB",
    )
    op.execute(sa.schema.CreateTable(turns, if_not_exists=True))

    present = set()
    if not op.get_context().as_sql:
        present = {each["name"] for each in sa.inspect(op.get_bind()).get_columns("calico_markers")}
    for name, column_type, default in (
        ("pair_id", sa.String(32), ""),
        ("pair_earlier", sa.String(2048), "{}"),
        ("other_neutron", sa.String(255), ""),
        ("still_revision", sa.BigInteger(), "0"),
        ("worker_seen_at", sa.BigInteger(), "0"),
        ("last_rewind_at", sa.BigInteger(), "0"),
    ):
        if name not in present:
            column = sa.Column(name, column_type, nullable=False, server_default=default)
            op.add_column("calico_markers", column)
