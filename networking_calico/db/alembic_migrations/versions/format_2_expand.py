"""Create the tables of format 2, unless the driver already has."""

from alembic import op

from networking_calico.db import creation

revision = "calico_2_expand"
down_revision = None
branch_labels = ("expand",)


def upgrade() -> None:
    for statement in creation.statements():
        op.execute(statement)
