"""Bring our tables up to date when Neutron starts, so that an upgrade needs no manual step."""

from pathlib import Path

import sqlalchemy as sa
import tenacity
from alembic import migration, operations, script
from oslo_db import exception as db_exception

from networking_calico.db import tables
from networking_calico.db.database import reason_of
from networking_calico.util.errors import Error

VERSION_TABLE = "alembic_version_calico"

_REFUSALS = (sa.exc.SQLAlchemyError, db_exception.DBError)


def upgrade_tables(engine: "sa.Engine") -> None:
    """Safe in any number of processes at once."""
    try:
        _upgrade(engine)
    except _REFUSALS as error:
        raise Error(
            f"the Calico driver can't create or upgrade its tables: {reason_of(error)}. Run "
            "'neutron-db-manage --subproject networking-calico upgrade heads' as a database user "
            "who may alter tables, then start Neutron"
        ) from None


# A statement can fail because another process is making the same change.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(_REFUSALS),
    wait=tenacity.wait_random(0.1, 0.5),
    stop=tenacity.stop_after_attempt(8),
    reraise=True,
)
def _upgrade(engine: "sa.Engine") -> None:
    """Apply every revision, and only then stamp.

    Alembic's own upgrade stamps after each step, so two at once could leave stamps that contradict
    each other.
    """
    scripts = script.ScriptDirectory(str(Path(__file__).with_name("alembic_migrations")))
    revisions = {each.revision: each for each in reversed(list(scripts.walk_revisions()))}
    with engine.begin() as connection:
        context = migration.MigrationContext.configure(
            connection, opts={"version_table": VERSION_TABLE}
        )
        stamps = set(context.get_current_heads())
        is_later_format = not stamps.issubset(revisions)
        is_stamped = is_later_format or stamps == set(scripts.get_heads())
        if is_stamped and all(map(sa.inspect(connection).has_table, tables.METADATA.tables)):
            return
        with operations.Operations.context(context):
            for revision in revisions.values():
                revision.module.upgrade()
        if not is_stamped:
            context.stamp(scripts, "heads")
