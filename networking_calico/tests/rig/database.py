"""Databases with Neutron's schema, on MariaDB, PostgreSQL and SQLite."""

import contextlib
import functools
import itertools
from pathlib import Path

import sqlalchemy

from networking_calico.tests.rig import schema
from networking_calico.tests.rig.waiting import eventually

ROWS_PER_INSERT = 5000


class Database:
    """One database. Foreign keys are enforced and cascade, as they do for Neutron."""

    _placeholder: str
    _set_foreign_keys: str
    _off_and_on = (0, 1)
    _connect_args = ()

    def __init__(self, url, initial_rows=None):
        self.url = url
        # With no pool, the rig holds no connection that a test's fault could break or count.
        self.engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.pool.NullPool, connect_args=dict(self._connect_args)
        )
        self._initial_rows = initial_rows or {}
        self._quote = self.engine.dialect.identifier_preparer.quote_identifier

    def url_on_port(self, port):
        """Return the URL that reaches this database through a proxy, or on another node."""
        return self.engine.url.set(port=port).render_as_string(hide_password=False)

    def execute(self, sql, **params):
        """Run and commit one statement with `:name` parameters; return any rows as dicts."""
        with self._transaction() as connection:
            result = connection.execute(sqlalchemy.text(sql), params)
            return [dict(row) for row in result.mappings()] if result.returns_rows else []

    def execute_unchecked(self, sql):
        """Run and commit one statement, which may break a foreign key."""
        with self._transaction(foreign_keys=False) as connection:
            connection.execute(sqlalchemy.text(sql))

    def insert(self, table, rows):
        """Insert dicts, from a list or a generator."""
        with self._transaction() as connection:
            self._insert(connection, table, rows)

    def load(self, rows_by_table):
        """Insert into several tables, in any order: foreign keys are not checked."""
        with self._transaction(foreign_keys=False) as connection:
            for table, rows in rows_by_table.items():
                self._insert(connection, table, rows)

    def rows(self):
        """Return every row, in the form that `load` takes."""
        return {
            table: self.execute(f"SELECT * FROM {self._quote(table)}")
            for table in self._used_tables()
        }

    def clear(self):
        """Go back to the rows of a new installation."""
        self.replace_rows(self._initial_rows)

    def replace_rows(self, rows_by_table):
        """Do as the restore of a dump does."""
        tables = self._used_tables()
        with self._transaction(foreign_keys=False) as connection:
            for table in tables:
                connection.exec_driver_sql(f"DELETE FROM {self._quote(table)}")
            for table, rows in rows_by_table.items():
                self._insert(connection, table, rows)

    def tables(self):
        return sqlalchemy.inspect(self.engine).get_table_names()

    def _used_tables(self):
        probes = [
            f"SELECT '{table}' AS name WHERE EXISTS (SELECT 1 FROM {self._quote(table)})"
            for table in self.tables()
        ]
        return [row["name"] for row in self.execute(" UNION ALL ".join(probes))] if probes else []

    @contextlib.contextmanager
    def _transaction(self, foreign_keys=True):
        with self.engine.begin() as connection:
            connection.exec_driver_sql(
                self._set_foreign_keys.format(self._off_and_on[foreign_keys])
            )
            yield connection

    def _insert(self, connection, table, rows):
        for columns, alike in itertools.groupby(rows, key=tuple):
            names = ", ".join(map(self._quote, columns))
            places = ", ".join([self._placeholder] * len(columns))
            sql = f"INSERT INTO {self._quote(table)} ({names}) VALUES ({places})"
            values = (tuple(row.values()) for row in alike)
            while batch := list(itertools.islice(values, ROWS_PER_INSERT)):
                connection.exec_driver_sql(sql, batch)


class SQLiteDatabase(Database):
    _placeholder = "?"
    _set_foreign_keys = "PRAGMA foreign_keys = {}"

    def __init__(self, path, initial_rows=None):
        super().__init__(f"sqlite:///{path}", initial_rows)
        self.path = path


class MariaDBDatabase(Database):
    _placeholder = "%s"
    _set_foreign_keys = "SET foreign_key_checks = {}"
    # Otherwise PyMySQL loads the system's CAs for each connection, which takes 30 ms.
    _connect_args = (("ssl_disabled", True),)

    def __init__(self, server, name, initial_rows=None):
        super().__init__(server.url(name), initial_rows)
        self.server = server
        self.name = name

    def definitions(self):
        """Return the statements that create its tables."""
        with self.engine.connect() as connection:
            show = (f"SHOW CREATE TABLE {self._quote(table)}" for table in self.tables())
            return [connection.exec_driver_sql(each).one()[1] for each in show]

    def define(self, statements):
        with self._transaction(foreign_keys=False) as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    @contextlib.contextmanager
    def reads_held_up(self, table="allowedaddresspairs"):
        """Lock a table, by default one that is read after the ports.

        Yields a wait for a reader's connection ID.
        """
        sql = "SELECT id FROM information_schema.processlist WHERE state LIKE 'Waiting for table%'"
        with self.engine.connect() as connection:
            connection.exec_driver_sql(f"LOCK TABLES {table} WRITE")
            yield lambda: eventually(lambda: self.execute(sql), timeout=120)[0]["id"]


class PostgreSQLDatabase(Database):
    _placeholder = "%s"
    _set_foreign_keys = "SET session_replication_role = {}"
    _off_and_on = ("replica", "origin")


class SQLiteDatabases:
    """Makes SQLite databases in a folder. The schema is built once, and then copied."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._numbers = itertools.count()

    def create(self):
        """Return a new database with Neutron's tables."""
        path = self._new_path()
        content, rows = self._template
        path.write_bytes(content)
        return SQLiteDatabase(path, rows)

    def scratch(self):
        """Return a new database with no tables."""
        return SQLiteDatabase(self._new_path())

    @functools.cached_property
    def _template(self):
        def create():
            template = self.scratch()
            schema.create_from_models(template)
            return template.path.read_bytes(), template.rows()

        return schema.cached("SQLite", create)

    def _new_path(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"neutron-{next(self._numbers)}.sqlite"
        path.touch(exist_ok=False)
        return path


class MariaDBDatabases:
    """Makes databases on a MariaDB server. The schema is built once, and then copied."""

    def __init__(self, server):
        self._server = server
        self._numbers = itertools.count()

    def create(self, server=None, name=None):
        """Return a new database with Neutron's tables, on this server or another."""
        server = server or self._server
        definitions, rows = self._template
        database = MariaDBDatabase(server, self._new_name(server, name), rows)
        database.define(definitions)
        database.clear()
        return database

    def scratch(self):
        """Return a new database with no tables."""
        return MariaDBDatabase(self._server, self._new_name(self._server))

    @functools.cached_property
    def _template(self):
        def migrate():
            template = self.scratch()
            schema.migrate(template, self._server.log_path.parent)
            return template.definitions(), template.rows()

        return schema.cached(type(self._server).__name__, migrate)

    def _new_name(self, server, name=None):
        name = name or f"neutron_{next(self._numbers)}"
        MariaDBDatabase(server, "").execute(f"CREATE DATABASE {name}")
        return name


class PostgreSQLDatabases:
    """Makes databases on a PostgreSQL server. The schema is built once, and then copied."""

    def __init__(self, server):
        self._server = server
        self._numbers = itertools.count()

    def create(self):
        """Return a new database with Neutron's tables."""
        return self._copy_of(self._template.engine.url.database, self._template.rows())

    @functools.cached_property
    def _template(self):
        template = self._copy_of("template0")
        schema.migrate(template, self._server.log_path.parent)
        return template

    def _copy_of(self, template, initial_rows=None):
        name = f"neutron_{next(self._numbers)}"
        engine = PostgreSQLDatabase(self._server.url()).engine
        with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name} TEMPLATE {template}")
        return PostgreSQLDatabase(self._server.url(name), initial_rows)
