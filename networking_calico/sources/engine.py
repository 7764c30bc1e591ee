"""An engine for ``[database]``, for use outside Neutron."""

import os

import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import options
from oslo_db.sqlalchemy import engines

from networking_calico.config import read_option
from networking_calico.errors import InputError

_PASSED_ON = ("mysql_sql_mode", "mysql_wsrep_sync_wait", "connection_parameters")
_PYMYSQL_TIMEOUTS = {"connect_timeout": "10", "read_timeout": "300"}


def engine_from(conf: cfg.ConfigOpts) -> "sa.Engine":
    """Check the options and load the driver. Nothing connects yet."""
    conf.register_opts(options.database_opts, "database")
    connection = read_option(conf, "database", "connection")
    if not connection:
        raise InputError("[database] connection is not set; pass the config file that sets it")
    passed_on = {name: read_option(conf, "database", name) for name in _PASSED_ON}

    # No message here may quote the URL or a parser's view of it: it holds the password.
    try:
        url = sa.engine.make_url(connection)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError("[database] connection is not a database URL") from None
    # The rest of such a password would pass for a host or a database, which errors do name.
    if url.password is not None and connection.split(":", 2)[-1].count("@") > 1:
        raise InputError("[database] connection: write an '@' in the password as %40")
    if not url.database:
        raise InputError("[database] connection names no database")
    if url.get_backend_name() == "sqlite" and not os.access(url.database, os.R_OK):
        raise InputError(f"[database] connection: can't read a SQLite database at {url.database}")
    if url.drivername.endswith("+pymysql"):
        given = passed_on["connection_parameters"] or ""
        defaults = {name: value for name, value in _PYMYSQL_TIMEOUTS.items() if name not in given}
        url = url.set(query={**defaults, **url.query})

    try:
        engine: sa.Engine = engines.create_engine(url, max_retries=0, **passed_on)
    except ImportError as error:
        raise InputError(
            f"[database] connection needs the Python module {error.name}; for mysql+pymysql, "
            "install networking-calico[mysql]"
        ) from None
    except (sa.exc.SQLAlchemyError, ValueError, TypeError):
        raise InputError(
            f"[database] connection: can't use this {url.drivername!r} URL; check its scheme and "
            "its parameters"
        ) from None
    return engine
