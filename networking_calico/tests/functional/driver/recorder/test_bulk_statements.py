"""Statements that bypass a flush are recorded too, however their values are passed."""

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

UPDATES_BY_PRIMARY_KEY = {"mappings": lambda session, *args: session.bulk_update_mappings(*args)}
if sa.__version__ >= "2":
    UPDATES_BY_PRIMARY_KEY["execute"] = lambda session, model, rows: session.execute(
        sa.update(model), rows
    )
UNSYNCHRONIZED = {"synchronize_session": False}


def hosts_of_keys(recorded):
    return {key.rpartition("/")[2].partition("-openstack")[0] for key in recorded.targets("key")}


def test_a_delete_with_a_bound_parameter(site, models):
    rule = models.SecurityGroupRule
    statement = sa.delete(rule).where(rule.security_group_id == sa.bindparam("group"))

    with site.transaction() as recorded:
        recorded.session.execute(
            statement.execution_options(**UNSYNCHRONIZED), {"group": site.groups[0]}
        )

    assert recorded.rows == [(("group", site.groups[0]), site.projects[0])]


def test_a_delete_with_a_list_of_parameters(site, models):
    rules = models.SecurityGroupRule.__table__
    statement = rules.delete().where(rules.c.security_group_id == sa.bindparam("group"))

    with site.transaction() as recorded:
        recorded.session.execute(statement, [{"group": each} for each in site.groups[:2]])

    assert recorded.targets("group") == set(site.groups[:2])


def test_a_query_with_params(site, models):
    with site.transaction() as recorded:
        ports = recorded.session.query(models.Port).filter(sa.text("ports.id = :port"))
        ports.params(port=site.ports[0]).update({"admin_state_up": False}, **UNSYNCHRONIZED)

    assert recorded.targets("port") == {site.ports[0]}
    assert recorded.closes_for("port", site.ports[0]) == [site.projects[0]]


@pytest.mark.parametrize("update", UPDATES_BY_PRIMARY_KEY.values(), ids=UPDATES_BY_PRIMARY_KEY)
def test_an_update_by_primary_key_locks_and_records_only_its_rows(site, models, update):
    rows = [{"id": each, "device_id": "another"} for each in site.ports[:2]]
    lock = "SELECT id FROM ports WHERE id = :id FOR UPDATE NOWAIT"

    with site.transaction() as recorded:
        update(recorded.session, models.Port, rows)
        assert site.database.execute(lock, id=site.ports[2])

    assert recorded.targets("port") == set(site.ports[:2])
    assert hosts_of_keys(recorded) >= {"compute--0", "compute--1"}
    assert "another" not in str(recorded.targets("key"))


def test_an_update_with_ordered_values(site, models):
    """SQLAlchemy keeps those under a private name, so this fails if that name goes."""
    ports = models.Port.__table__
    statement = ports.update().where(ports.c.id == site.ports[0])

    with site.transaction() as recorded:
        recorded.session.execute(statement.ordered_values((ports.c.device_id, "another")))

    assert hosts_of_keys(recorded) == {"compute--0"}
    assert "another" not in str(recorded.targets("key"))


def test_an_update_of_a_column_that_no_resource_has_makes_no_work(site, models):
    with site.transaction() as recorded:
        recorded.session.query(models.Port).update({"status": "DOWN", "admin_state_up": True})

    assert recorded.rows == []


def test_an_update_that_moves_a_row_records_both_objects(site, models):
    with site.transaction() as recorded:
        rules = recorded.session.query(models.SecurityGroupRule)
        rules.filter_by(security_group_id=site.groups[0]).update(
            {"security_group_id": site.groups[1]}
        )

    assert recorded.closes_for("group", site.groups[0]) == [site.projects[0]]
    assert recorded.closes_for("group", site.groups[1]) == [""]


def test_an_update_of_a_primary_key_records_both_objects(site, models):
    with site.transaction() as recorded:
        memberships = recorded.session.query(models.SecurityGroupPortBinding)
        memberships.filter_by(port_id=site.ports[0]).update({"port_id": site.ports[1]})

    assert recorded.closes_for("port", site.ports[0]) == [site.projects[0]]
    assert recorded.closes_for("port", site.ports[1]) == [""]


def test_an_update_of_a_host_records_the_old_keys(site, models):
    with site.transaction() as recorded:
        bindings = recorded.session.query(models.PortBinding).filter_by(port_id=site.ports[0])
        bindings.update({models.PortBinding.host: "elsewhere"})

    assert "compute--0" in hosts_of_keys(recorded)
    assert "elsewhere" not in hosts_of_keys(recorded)
    assert recorded.targets("status of port") == {site.ports[0]}


INSERTS = {
    "list": lambda session, model, rows: session.execute(sa.insert(model), rows),
    "values": lambda session, model, rows: session.execute(sa.insert(model).values(rows)),
    "one by one": lambda session, model, rows: [
        session.execute(sa.insert(model).values(row)) for row in rows
    ],
    "mappings": lambda session, model, rows: session.bulk_insert_mappings(model, rows),
    "objects": lambda session, model, rows: session.bulk_save_objects(
        [model(**row) for row in rows]
    ),
    "connection": lambda session, model, rows: session.connection().execute(
        model.__table__.insert(), rows
    ),
    "select": lambda session, model, rows: session.execute(
        sa.insert(model).from_select(
            list(rows[0]),
            sa.union(*(sa.select(*map(sa.literal, row.values())) for row in rows)),
        )
    ),
}


@pytest.mark.parametrize("insert", INSERTS.values(), ids=INSERTS)
def test_an_insert(site, models, insert):
    rows = [{"port_id": each, "security_group_id": site.groups[2]} for each in site.ports[:2]]

    with site.transaction() as recorded:
        insert(recorded.session, models.SecurityGroupPortBinding, rows)

    assert set(recorded.rows) == {(("port", each), "") for each in site.ports[:2]}


def test_an_insert_that_updates_an_existing_row(site, models):
    insert = mysql.insert(models.PortSecurityBinding.__table__)
    row = {"port_id": site.ports[0], "port_security_enabled": False}

    with site.transaction() as recorded:
        recorded.session.execute(insert.values(row).on_duplicate_key_update(row))

    assert recorded.rows == [(("port", site.ports[0]), site.projects[0])]


def test_a_table_that_is_declared_with_one_column(site):
    rules = sa.table("securitygrouprules", sa.column("project_id"))

    with site.transaction() as recorded:
        recorded.session.execute(rules.delete().where(rules.c.project_id == site.projects[1]))

    assert recorded.targets("group") == {site.groups[1]}


def test_a_delete_meets_the_rows_that_its_autoflush_writes(site, models):
    pair = models.AllowedAddressPair

    with site.transaction() as recorded:
        recorded.session.add(pair(port_id=site.ports[0], mac_address="m", ip_address="192.0.2.1"))
        recorded.session.execute(sa.delete(pair))

    assert recorded.targets("ports of address") == {"192.0.2.1"}
