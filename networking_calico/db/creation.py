"""Create our tables, so that an upgrade needs no manual step."""

import contextlib
from pathlib import Path

import sqlalchemy as sa
from oslo_db import exception as db_exception

from networking_calico.db import tables
from networking_calico.errors import Error
from networking_calico.sources.database import reason_of

VERSION_TABLE = "alembic_version_calico"

_REFUSALS = (sa.exc.SQLAlchemyError, db_exception.DBError)


class NoTablesError(Error):
    """The database can be reached, but lacks our tables and won't let us make them."""


def statements() -> list["sa.schema.CreateTable"]:
    return [
        sa.schema.CreateTable(each, if_not_exists=True) for each in tables.METADATA.sorted_tables
    ]


def ensure_tables(engine: "sa.Engine") -> None:
    """Safe in any number of processes at once."""
    if _has_tables(engine):
        return
    try:
        with engine.begin() as connection:
            for statement in statements():
                connection.execute(statement)
    except _REFUSALS as error:
        if not _has_tables(engine):
            raise NoTablesError(reason_of(error)) from None
    # Another process may be stamping too.
    with contextlib.suppress(*_REFUSALS), engine.begin() as connection:
        _stamp(connection)


def _has_tables(engine: "sa.Engine") -> bool:
    inspector = sa.inspect(engine)
    return all(map(inspector.has_table, tables.METADATA.tables))


def _stamp(connection: "sa.Connection") -> None:
    """Otherwise ``neutron-db-manage has_offline_migrations`` would ask for a shutdown."""
    # Slow to import, and needed once in a cloud's life.
    from alembic import migration, script

    revisions = script.ScriptDirectory(str(Path(__file__).with_name("alembic_migrations")))
    options = {"version_table": VERSION_TABLE}
    migration.MigrationContext.configure(connection, opts=options).stamp(revisions, "heads")
