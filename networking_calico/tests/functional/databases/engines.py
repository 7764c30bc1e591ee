"""The product's engine, for given `[database]` options."""

import contextlib

from oslo_config import cfg
from oslo_db import options

from networking_calico.db.database import engine_from


@contextlib.contextmanager
def engine_for(connection, timeout=300, **settings):
    conf = cfg.ConfigOpts()
    # As inside Neutron, oslo.db has registered the options already.
    conf.register_opts(options.database_opts, "database")
    for name, value in {"connection": connection, **settings}.items():
        conf.set_override(name, value, "database")
    engine = engine_from(conf, timeout)
    try:
        yield engine
    finally:
        engine.dispose()


def scalar(engine, sql):
    with engine.connect() as connection:
        return connection.exec_driver_sql(sql).scalar()
