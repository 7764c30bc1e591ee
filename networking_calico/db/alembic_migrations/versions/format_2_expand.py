"""Create the tables of format 2."""

import sqlalchemy as sa
from alembic import op

revision = "calico_2_expand"
down_revision = None
branch_labels = ("expand",)


def upgrade() -> None:
    _create(
        "calico_pending",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("kind", sa.String(32), nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("large", sa.Boolean, nullable=False),
        sa.Column("request_id", sa.String(64), nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("last_error", sa.Text, nullable=False),
        *_numbers("created_at", "due_at"),
    )
    _create(
        "calico_write_budgets",
        sa.Column("project_id", sa.String(255), primary_key=True),
        *_numbers("repaid_at"),
    )
    _create(
        "calico_markers",
        sa.Column("namespace", sa.String(63), primary_key=True),
        sa.Column("unrepaired", sa.String(16), nullable=False),
        *_numbers("serial", "revision", "advanced_at", "resets", "noticed_at", "claimed_until"),
        *_numbers("lost_at", "lost_revision", "rewound_at", "trusted_at"),
    )
    _create(
        "calico_resyncs",
        sa.Column("namespace", sa.String(63), primary_key=True),
        *_numbers("finished_at"),
        sa.Column("host", sa.String(255), nullable=False),
        sa.Column("occasion", sa.String(16), nullable=False),
        *_numbers("changes"),
        sa.Column("error", sa.Text, nullable=False),
    )


def _create(name: str, *columns: "sa.schema.SchemaItem") -> None:
    table = sa.Table(name, sa.MetaData(), *columns, mysql_engine="InnoDB")
    op.execute(sa.schema.CreateTable(table, if_not_exists=True))


def _numbers(*names: str) -> list["sa.Column[int]"]:
    return [sa.Column(name, sa.BigInteger, nullable=False) for name in names]
