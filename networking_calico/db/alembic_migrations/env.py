"""How ``neutron-db-manage`` runs our revisions."""

from alembic import context
from oslo_db.sqlalchemy import engines

from networking_calico.db.creation import VERSION_TABLE


def _run(**where: object) -> None:
    context.configure(version_table=VERSION_TABLE, **where)  # type: ignore[arg-type]
    with context.begin_transaction():
        context.run_migrations()


def _main() -> None:
    database = context.config.neutron_config.database  # type: ignore[attr-defined]
    if context.is_offline_mode():
        _run(url=database.connection or None, dialect_name=database.engine)
        return
    engine = engines.create_engine(database.connection)
    with engine.begin() as connection:
        _run(connection=connection)
    engine.dispose()


_main()
