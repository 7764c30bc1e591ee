"""Pace each project's rewrites of large policies, so that no tenant can fill etcd.

etcd keeps every value until a compaction, which by default is up to two hours later. In that time
a project can write its allowance and 2 h at the steady rate: 477 MB of etcd's default 2 GB.
"""

import math
from collections.abc import Collection

import sqlalchemy as sa

from networking_calico.db.database import Database
from networking_calico.db.tables import Now, budgets, unless_another_wins

BYTES_PER_SECOND = 64_000
# Enough for one change to all of the 10 groups that a default quota allows, each at etcd's limit.
ALLOWANCE_BYTES = 16_000_000


class Budgets:
    """A leaky bucket for each project. ``repaid_at`` is the time at which it will be empty."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def waits(self, project_ids: Collection[str]) -> dict[str, int]:
        """The seconds until each project that has used up its allowance may write again."""
        if not project_ids:
            return {}
        owed = sa.select(budgets.c.project_id, budgets.c.repaid_at - Now())
        with self._database.snapshot() as snapshot:
            rows = snapshot.fetch(owed.where(budgets.c.project_id.in_(list(project_ids))))
        allowed = ALLOWANCE_BYTES // BYTES_PER_SECOND
        return {project_id: seconds - allowed for project_id, seconds in rows if seconds > allowed}

    def charge(self, project_id: str, size: int) -> None:
        seconds = math.ceil(size / BYTES_PER_SECOND)
        with self._database.autocommit() as connection:
            connection.execute(budgets.delete().where(budgets.c.repaid_at < Now()))
            with unless_another_wins():
                connection.execute(budgets.insert().values(project_id=project_id, repaid_at=Now()))
            own = budgets.update().where(budgets.c.project_id == project_id)
            connection.execute(own.values(repaid_at=budgets.c.repaid_at + seconds))
