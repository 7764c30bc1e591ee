"""How ``neutron-db-manage`` runs our revisions."""

from alembic import context
from oslo_db.sqlalchemy import engines

from networking_calico.db.upgrade import VERSION_TABLE

_EMPTY_CONTRACT_REVISION = "calico_2_contract"


def _print_sql(url: str | None, dialect: str) -> None:
    context.configure(url=url, dialect_name=dialect, version_table=VERSION_TABLE)
    with context.begin_transaction():
        context.run_migrations()


def _migrate(url: str) -> None:
    engine = engines.create_engine(url)
    with engine.begin() as connection:
        context.configure(connection=connection, version_table=VERSION_TABLE)
        migration = context.get_context()
        before = migration.get_current_heads()
        context.run_migrations()
        # Stamp the empty contract revision too. "upgrade --expand" skips it, and
        # has_offline_migrations would then ask for a shutdown for a revision that does nothing.
        if migration.get_current_heads() != before:
            migration.stamp(context.script, _EMPTY_CONTRACT_REVISION)
    engine.dispose()


def _main() -> None:
    database = context.config.neutron_config.database  # type: ignore[attr-defined]
    if context.is_offline_mode():
        _print_sql(database.connection or None, database.engine)
    else:
        _migrate(database.connection)


_main()
