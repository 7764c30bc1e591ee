"""Our tables: made by the driver, made by neutron-db-manage, or not to be had."""

import pytest
import sqlalchemy as sa

from networking_calico.db import creation, tables
from networking_calico.tests.functional.driver.cloud import Cloud
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.process import run, script
from networking_calico.tests.rig.waiting import eventually

OURS = {*tables.METADATA.tables, creation.VERSION_TABLE}


@pytest.fixture
def from_the_last_release(database):
    """A database that has none of our tables."""
    for name in OURS:
        database.execute(f"DROP TABLE {name}")
    yield database
    creation.ensure_tables(database.engine)


@pytest.fixture
def db_manage(folder, database):
    conf = write_conf(folder / "db-manage.conf", {"database": {"connection": database.url}})
    command = (script("neutron-db-manage"), "--config-file", conf)
    return lambda *args: run(*command, "--subproject", "networking-calico", *args)


def test_neutron_db_manage_makes_them_as_they_are_defined(from_the_last_release, db_manage):
    db_manage("upgrade", "--expand")

    inspector = sa.inspect(from_the_last_release.engine)
    for name, table in tables.METADATA.tables.items():
        assert [each["name"] for each in inspector.get_columns(name)] == table.c.keys()
        assert inspector.get_foreign_keys(name) == inspector.get_indexes(name) == []
    db_manage("check_migration")
    assert "CREATE TABLE IF NOT EXISTS calico_pending" in db_manage("upgrade", "heads", "--sql")


def test_the_driver_makes_them_and_leaves_nothing_to_migrate(
    from_the_last_release, own_neutron, db_manage
):
    own_neutron().start()

    assert set(from_the_last_release.tables()) >= OURS
    db_manage("has_offline_migrations")


def test_without_them_neutron_starts_and_hooks_write_and_retry(
    from_the_last_release, own_neutron, etcd, mariadb
):
    database = from_the_last_release
    database.execute(
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON {database.name}.* "
        f"TO plain@'{mariadb.host}' IDENTIFIED BY 'plain'"
    )
    url = sa.engine.make_url(database.url).set(username="plain", password="plain")
    sections = {"database": {"connection": url.render_as_string(hide_password=False)}}
    neutron = own_neutron(overrides=sections)
    neutron.start()
    cloud = Cloud(neutron, etcd, database)
    cloud.bring_up_hosts()

    port = cloud.vm_port(cloud.network())
    assert list(cloud.endpoints(port)) == ["host-a"]
    etcd.stop()
    cloud.api.delete("port", port["id"])
    etcd.start()

    eventually(lambda: not cloud.endpoints(port))
    [error, *_] = (line for line in neutron.log().splitlines() if "can't create its tables" in line)
    assert (" ERROR " in error, "neutron-db-manage" in error) == (True, True)
    assert OURS.isdisjoint(database.tables())
