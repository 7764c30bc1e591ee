"""Our tables, as the driver and neutron-db-manage make them from each earlier format."""

import multiprocessing

import pytest
import sqlalchemy as sa

from networking_calico.db import tables
from networking_calico.db.upgrade import VERSION_TABLE, upgrade_tables
from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.keys import MARKER_KEY
from networking_calico.tests.rig.process import run, script

OURS = {*tables.METADATA.tables, VERSION_TABLE}
HEADS = {"calico_2_contract", "calico_3_expand"}


@pytest.fixture
def format_1(database):
    """A database that has none of our tables."""
    for name in OURS:
        database.execute(f"DROP TABLE {name}")
    yield database
    database.execute(f"DROP TABLE IF EXISTS {VERSION_TABLE}")
    upgrade_tables(database.engine)


@pytest.fixture
def db_manage(folder, database):
    conf = write_conf(folder / "db-manage.conf", {"database": {"connection": database.url}})
    command = (script("neutron-db-manage"), "--config-file", conf)
    return lambda *args: run(*command, "--subproject", "networking-calico", *args)


@pytest.fixture
def format_2(format_1, db_manage):
    """As format 2's "upgrade --expand" left it, with no stamp on the contract branch."""
    db_manage("upgrade", "calico_2_expand")
    format_1.execute(f"DELETE FROM {VERSION_TABLE} WHERE version_num = 'calico_2_contract'")
    return format_1


def stamps(database):
    return {row["version_num"] for row in database.execute(f"SELECT * FROM {VERSION_TABLE}")}


def columns(database):
    inspector = sa.inspect(database.engine)
    return {
        (table, column["name"]): (str(column["type"]), column["nullable"], column["default"])
        for table in tables.METADATA.tables.keys() & set(database.tables())
        for column in inspector.get_columns(table)
    }


def test_the_revisions_make_the_tables_as_they_are_defined(format_1, db_manage, mariadb_databases):
    as_defined = mariadb_databases.scratch()
    tables.METADATA.create_all(as_defined.engine)

    db_manage("upgrade", "--expand")

    assert columns(format_1) == columns(as_defined)
    inspector = sa.inspect(format_1.engine)
    for name in tables.METADATA.tables:
        assert inspector.get_foreign_keys(name) == inspector.get_indexes(name) == []
    db_manage("check_migration")
    db_manage("has_offline_migrations")
    assert "CREATE TABLE IF NOT EXISTS calico_pending" in db_manage("upgrade", "heads", "--sql")


def test_a_start_upgrades_format_2_keeps_its_rows_and_asks_for_no_shutdown(
    format_2, own_neutron, db_manage
):
    before = columns(format_2)
    format_2.insert("calico_write_budgets", [{"project_id": "p", "repaid_at": 7}])

    own_neutron().api_server.start()

    after = columns(format_2)
    assert before.items() < after.items()
    added = after.items() - before.items()
    assert [name for name, (_, nullable, default) in added if not (nullable or default)] == []
    assert format_2.execute("SELECT repaid_at FROM calico_write_budgets") == [{"repaid_at": 7}]
    assert stamps(format_2) == HEADS
    db_manage("has_offline_migrations")


def test_the_command_reads_the_row_of_format_2_and_leaves_it(format_2, folder, etcd, keystone):
    row = dict.fromkeys(tables.markers.c.keys()[:12], 0) | {"namespace": "openstack"}
    etcd.put(MARKER_KEY, "7 0")
    row |= {"unrepaired": "", "serial": 7, "revision": etcd.revision()}
    format_2.insert("calico_markers", [row])

    outcome = Deployment(folder, format_2, etcd, keystone).command()

    assert (outcome.returncode, "WARNING" in outcome.stderr) == (0, False)
    assert format_2.execute("SELECT * FROM calico_markers") == [row]


def test_many_processes_can_upgrade_at_once(format_1):
    context = multiprocessing.get_context("fork")
    together = context.Barrier(8)

    def upgrade():
        together.wait()
        upgrade_tables(format_1.engine)

    processes = [context.Process(target=upgrade) for _ in range(together.parties)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()

    assert {process.exitcode for process in processes} == {0}
    assert set(format_1.tables()) >= OURS
    assert stamps(format_1) == HEADS


def test_the_stamp_of_a_later_format_stays(format_1):
    upgrade_tables(format_1.engine)
    format_1.execute(f"UPDATE {VERSION_TABLE} SET version_num = REPLACE(version_num, '3', '9')")

    upgrade_tables(format_1.engine)

    assert stamps(format_1) == {"calico_2_contract", "calico_9_expand"}


def test_a_user_who_may_not_upgrade_them_stops_neutron_and_stamps_nothing(
    format_2, own_neutron, mariadb
):
    user = f"plain@'{mariadb.host}'"
    format_2.execute(f"CREATE USER IF NOT EXISTS {user} IDENTIFIED BY 'plain'")
    format_2.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {format_2.name}.* TO {user}")
    url = sa.engine.make_url(format_2.url).set(username="plain", password="plain")
    sections = {"database": {"connection": url.render_as_string(hide_password=False)}}

    printed = own_neutron(overrides=sections).failure_to_start()

    assert "neutron-db-manage --subproject networking-calico upgrade heads" in printed
    assert stamps(format_2) == {"calico_2_expand"}
