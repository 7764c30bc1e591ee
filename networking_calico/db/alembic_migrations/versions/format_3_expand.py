"""Add the table on whose row requests for addresses take turns."""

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
