"""Whatever the database deletes along with a row is recorded."""

import contextlib
import json

import pytest
import sqlalchemy as sa

from networking_calico.recording.targets import WITH_TARGETS, RowChange, targets_of
from networking_calico.tests.functional.driver.recorder.conftest import Site

FOREIGN_KEYS = """
    SELECT k.table_name AS child, k.column_name AS own, k.referenced_table_name AS parent,
        r.delete_rule AS on_delete, r.update_rule AS on_update
    FROM information_schema.key_column_usage k
    JOIN information_schema.referential_constraints r
        USING (constraint_schema, constraint_name, table_name)
    WHERE k.table_schema = DATABASE() AND r.constraint_schema = DATABASE()
"""
REFUSALS = ("RESTRICT", "NO ACTION")


@pytest.fixture(scope="module")
def site(site):
    """With a row for each foreign key. Nothing keeps the network "bare" from being deleted."""
    port, floating_port, fixed_port = site.ports
    of_port, of_subnet = {"port_id": port}, {"subnet_id": site.subnet}
    limit = {"id": "limit", "qos_policy_id": "qos", "direction": "egress"}
    objects = {
        "networks": {"id": "bare"},
        "networksegments": {"id": "segment", "network_id": "bare", "network_type": "flat"},
        "qos_policies": {"id": "qos"},
        "routers": {"id": "router"},
        "address_groups": {"id": "addresses", "project_id": "of addresses"},
        "securitygrouprules": {
            "id": "rule",
            "security_group_id": site.groups[0],
            "remote_group_id": site.groups[1],
            "remote_address_group_id": "addresses",
        },
        "floatingips": {
            "id": "floating",
            "floating_ip_address": "192.0.2.1",
            "floating_network_id": "bare",
            "floating_port_id": floating_port,
            "fixed_port_id": fixed_port,
        },
    }
    parts = {
        "address_associations": {"address_group_id": "addresses", "address": "192.0.2.0/24"},
        "allowedaddresspairs": of_port | {"mac_address": "mac", "ip_address": "192.0.2.2"},
        "dnsnameservers": of_subnet | {"address": "192.0.2.53"},
        "ipallocations": of_port | of_subnet | {"network_id": "bare", "ip_address": "192.0.2.3"},
        "networkrbacs": {"id": "share", "object_id": "bare", "target_project": "*", "action": ""},
        "portdnses": of_port
        | {
            f"{when}_dns_{what}": ""
            for when in ("current", "previous")
            for what in ("name", "domain")
        }
        | {"dns_name": ""},
        "extradhcpopts": of_port | {"id": "option", "opt_name": "mtu", "opt_value": "1400"},
        "qos_bandwidth_limit_rules": limit,
        "qos_network_policy_bindings": {"network_id": "bare", "policy_id": "qos"},
        "qos_packet_rate_limit_rules": limit,
        "qos_port_policy_bindings": of_port | {"policy_id": "qos"},
        "subnetroutes": of_subnet | {"destination": "192.0.2.0/24", "nexthop": "10.0.0.9"},
    }
    for number, (table, row) in enumerate(objects.items(), start=1000):
        site.database.insert("standardattributes", [{"id": number, "resource_type": table}])
        site.database.insert(table, [row | {"standard_attr_id": number}])
    site.database.load({table: [row] for table, row in parts.items()})
    return site


def rows_with_targets(connection, models):
    """As pairs of a table's name and a row's JSON."""

    def query(name, table):
        pairs = ", ".join(f"'{column.name}', `{column.name}`" for column in table.c)
        return f"SELECT '{name}', JSON_OBJECT({pairs}) FROM {name}"

    queries = (query(name, models.Port.metadata.tables[name]) for name in WITH_TARGETS)
    return set(map(tuple, connection.execute(sa.text(" UNION ALL ".join(queries)))))


def test_every_row_that_the_database_deletes_with_another_is_recorded(site, models):
    keys = site.database.execute(FOREIGN_KEYS)
    cascades = [key for key in keys if key["on_delete"] not in REFUSALS]
    untried = {(key["child"], key["own"]) for key in cascades if key["child"] in WITH_TARGETS}
    parents = list(WITH_TARGETS)
    for table in parents:
        parents += {key["parent"] for key in cascades if key["child"] == table}.difference(parents)
    with site.database.engine.connect() as connection:
        before = rows_with_targets(connection, models)

    for name in {key["parent"] for key in cascades}.intersection(parents):
        table = models.Port.metadata.tables[name]
        for parent in site.database.execute(f"SELECT id FROM {name}"):
            with site.transaction() as recorded:
                with contextlib.suppress(sa.exc.IntegrityError):
                    recorded.session.execute(table.delete().where(table.c.id == parent["id"]))
                gone = before - rows_with_targets(recorded.session, models)
            for child, text in gone:
                row = json.loads(text)
                due = set(targets_of(RowChange(child, row, is_delete=True)))
                assert due <= {target for target, _ in recorded.rows}, (name, child)
                untried -= {(child, column) for column in row if row[column] == parent["id"]}

    assert untried == set()
    assert [k for k in keys if k["child"] in parents and k["on_update"] not in REFUSALS] == []


def test_a_flush_follows_a_cascade_through_a_table_that_we_do_not_read(site, models):
    [policy] = site.database.execute("SELECT standard_attr_id FROM qos_policies")

    with site.transaction() as recorded:
        session = recorded.session
        session.delete(session.get(models.StandardAttribute, policy["standard_attr_id"]))

    assert recorded.targets("port") == {site.ports[0]}
    assert recorded.targets("ports of network") == {"bare"}


def test_a_rule_that_goes_by_cascade_closes_for_all_its_projects(site, models):
    with site.transaction() as recorded:
        recorded.session.delete(recorded.session.get(models.AddressGroup, "addresses"))

    projects = sorted([*site.projects[:2], "of addresses"])
    assert recorded.closes_for("group", site.groups[0]) == projects


def test_a_port_that_loses_a_group_by_cascade_closes(site, models):
    with site.transaction() as recorded:
        recorded.session.query(models.SecurityGroup).filter_by(id=site.groups[2]).delete()

    assert recorded.closes_for("port", site.ports[2]) == [site.projects[2]]


def test_a_key_that_sets_null_is_followed_though_no_model_has_it(mariadb_databases, models):
    site = Site(mariadb_databases.create())
    site.database.execute("CREATE TABLE extras (id VARCHAR(255) PRIMARY KEY)")
    site.database.execute("INSERT INTO extras SELECT name FROM networks")
    site.database.execute(
        "ALTER TABLE networks ADD FOREIGN KEY (name) REFERENCES extras (id) ON DELETE SET NULL"
    )

    with site.transaction() as recorded:
        recorded.session.execute(sa.table("extras").delete())

    assert recorded.rows == [(("ports of network", site.network), "")]


def test_a_floating_ip_that_moves_closes_only_for_the_port_that_it_leaves(site, models):
    new_port, _, old_port = site.ports

    with site.transaction() as recorded:
        floating = recorded.session.get(models.FloatingIP, "floating")
        # Neutron sets these in any order, and may flush in between.
        floating.fixed_port_id = new_port
        recorded.session.flush()
        floating.fixed_ip_address = "10.0.0.99"

    assert recorded.closes_for("port", old_port) == [site.projects[2]]
    assert recorded.closes_for("port", new_port) == [""]
