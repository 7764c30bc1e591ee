from sqlalchemy.sql.expression import TableClause

from networking_calico.recording.targets import TABLES, RowChange, targets_of
from networking_calico.sources import schema


def targets(table, updated=None, **values):
    return set(map(str, targets_of(RowChange(table, values, updated))))


def test_every_table_that_a_resource_is_made_from_is_recorded():
    read = {each.name for each in vars(schema).values() if isinstance(each, TableClause)}

    # Two bear on statuses alone, and one only on what the API accepts. An address group's own row
    # has nothing that a set shows, and an object's age never changes.
    assert read - TABLES.keys() == {
        "agents",
        "ml2_port_binding_levels",
        "ipallocationpools",
        "address_groups",
        "standardattributes",
    }


def test_a_column_that_no_resource_has_makes_no_work():
    assert targets("ports", ["status", "name"], id="p") == set()
    assert targets("networks", id="new") == set()
    assert targets("floatingips", fixed_port_id=None) == set()


def test_a_column_that_other_objects_show_fans_out():
    assert targets("securitygroups", ["name"], id="g") == {"ports of group g"}
    assert targets("subnets", ["gateway_ip"], id="s") == {"subnet s", "ports of subnet s"}


def test_a_status_is_checked_when_a_rebind_has_ended_and_not_before():
    def rebind(vif_type, *columns):
        return targets("ml2_port_bindings", ["vif_type", *columns], port_id="p", vif_type=vif_type)

    assert rebind("unbound", "host") == {"port p", "rivals of port p"}
    assert rebind("tap") == rebind("binding_failed") == {"status of port p"}


def test_a_row_that_moves_is_work_for_both_of_its_objects():
    values, old = {"security_group_id": "new"}, {"security_group_id": "old"}
    change = RowChange("securitygrouprules", values, list(old), replaced=old)

    assert set(map(str, targets_of(change))) == {"group old", "group new"}
