"""Servers that the whole session shares, handed to each test running and empty.

A test may stop, pause or kill them. One that needs other settings starts its own in `folder`.
"""

import contextlib
import json
import tempfile
from pathlib import Path

import pytest

from networking_calico.db import upgrade
from networking_calico.pairing import verdicts
from networking_calico.tests.functional.pending.server import Server
from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.database import MariaDBDatabases, SQLiteDatabases
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.keystone import Keystone
from networking_calico.tests.rig.mariadb import MariaDB, MySQL


@pytest.fixture(scope="session")
def session_folder():
    with temporary_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def shared_etcd(session_folder):
    with Etcd(session_folder / "etcd") as etcd:
        yield etcd


@pytest.fixture(scope="session")
def shared_mariadb(request, session_folder):
    server = MySQL if request.config.option.mysql else MariaDB
    with server(session_folder / "mariadb") as mariadb:
        yield mariadb


@pytest.fixture(scope="session")
def mariadb_databases(shared_mariadb):
    return MariaDBDatabases(shared_mariadb)


@pytest.fixture(scope="session")
def sqlite_databases(session_folder):
    return SQLiteDatabases(session_folder / "sqlite")


@pytest.fixture(scope="session")
def shared_database(mariadb_databases):
    return mariadb_databases.create()


@pytest.fixture(scope="session")
def shared_keystone():
    with Keystone() as keystone:
        yield keystone


@pytest.fixture
def folder(request, session_folder):
    """A folder of the test's own, kept with the others when RIG_KEEP is set."""
    return Path(tempfile.mkdtemp(prefix=f"{request.node.originalname}-", dir=session_folder))


@pytest.fixture
def etcd(shared_etcd):
    shared_etcd.wipe()
    yield shared_etcd
    shared_etcd.start()


@pytest.fixture
def mariadb(shared_mariadb):
    yield shared_mariadb
    shared_mariadb.start()


@pytest.fixture
def mariadb_database(mariadb, shared_database):
    shared_database.clear()
    return shared_database


@pytest.fixture
def database(request):
    """Neutron's tables and ours, as newly installed: on MariaDB, or with --quick on SQLite."""
    if not request.config.option.quick:
        return request.getfixturevalue("mariadb_database")
    database = request.getfixturevalue("sqlite_database")
    upgrade.upgrade_tables(database.engine)
    return database


@pytest.fixture
def sqlite_database(sqlite_databases):
    return sqlite_databases.create()


@pytest.fixture(params=["mariadb_database", "sqlite_database"], ids=["mariadb", "sqlite"])
def any_database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def keystone(shared_keystone):
    shared_keystone.reset()
    yield shared_keystone
    shared_keystone.recover()


@pytest.fixture
def no_watch(monkeypatch):
    """In this process, a marker that stands still is believed at once."""
    monkeypatch.setattr(verdicts, "WATCH_SECONDS", 0)


@pytest.fixture
def recording():
    """A small cloud's database `rows`, and the `etcd` keys that Calico's own driver wrote."""
    return json.loads(Path(__file__).with_name("recorded-cloud.json").read_text(encoding="utf-8"))


@pytest.fixture
def site(folder, database, etcd, keystone):
    """Empty, on MariaDB."""
    return Deployment(folder, database, etcd, keystone)


@pytest.fixture
def any_site(folder, any_database, etcd, keystone):
    """Empty, once on MariaDB and once on SQLite."""
    return Deployment(folder, any_database, etcd, keystone)


@pytest.fixture
def synced(site):
    """A small cloud that is in sync. Ports 0 and 2 are on network 0, and 1 and 3 on network 1."""
    site.seed()
    assert site.resync()["ok"]
    return site


@pytest.fixture
def site_with_own_etcd(folder, database, keystone):
    """Call it with `Etcd`'s arguments."""
    with contextlib.ExitStack() as stack:

        def start(**settings):
            etcd = stack.enter_context(Etcd(folder / "etcd", **settings))
            return Deployment(folder, database, etcd, keystone)

        yield start


@pytest.fixture
def server_on():
    servers = []

    def make(deployment):
        servers.append(Server(deployment))
        return servers[-1]

    yield make
    for server in servers:
        server.engine.dispose()
