"""The order of writes: first what closes traffic, then what opens it."""

import json

import pytest

from networking_calico.model.keys import Keyspace, Kind
from networking_calico.model.plan import Sides, plan_objects
from networking_calico.model.policies import PolicyTranslator, translate_address_group
from networking_calico.model.records import AddressGroup, SecurityGroup
from networking_calico.model.write_order import WriteOrder, permissions
from networking_calico.tests.unit.properties import felix
from networking_calico.tests.unit.samples import (
    KEYSPACE,
    PORT,
    SUBNET,
    endpoint_of,
    resource_of,
    rule,
    stored,
    translate_port,
)


def endpoint(port_id, groups, **fields):
    own = tuple((each, each) for each in groups)
    return endpoint_of(PORT._replace(id=f"{port_id * 8}-0000", groups=own, **fields))


def policy(group_id, *ports, **fields):
    rules = tuple(rule("tcp", port, port, **fields) for port in ports)
    return PolicyTranslator(KEYSPACE)(SecurityGroup(group_id, True, rules), [])[0]


def network_set(*addresses):
    return translate_address_group(KEYSPACE, None, AddressGroup("office", addresses), [])[0]


def steps(old, new, held=(), keyspace=KEYSPACE):
    sides = Sides({"all": new}, stored(*old))
    plan = plan_objects("any", sides, lambda resources, _: resources, keyspace)
    return WriteOrder(plan.changes, keyspace).steps(held)


def story(*args, **options):
    return [
        f"{'narrow' if each.is_partial else each.action.value} {each.etcd_key.kind.value}"
        for step in steps(*args, **options)
        for each in step.changes
    ]


def narrowed(old, new):
    [step] = steps([old], [new], held=[new.etcd_key.owner])
    [change] = step.changes
    document = json.loads(change.new)
    felix.check(document)
    return document


def test_a_new_resource_comes_after_what_it_depends_on_and_an_old_one_goes_before():
    migrating, _ = translate_port(PORT._replace(migrating_to="host-2"))
    cloud = [*migrating[1:], policy("web", 22), network_set("192.0.2.1/32"), resource_of(SUBNET)]
    kinds = ["Subnet", "NetworkSet", "NetworkPolicy", "LiveMigration", "WorkloadEndpoint"]

    assert story([], cloud) == [f"create {kind}" for kind in kinds]
    assert story(cloud, []) == [f"delete {kind}" for kind in reversed(kinds)]


def test_a_port_leaves_a_group_before_the_group_gains_a_rule():
    old, new = [endpoint("a", ["web"]), policy("web")], [endpoint("a", []), policy("web", 22)]

    assert story(old, new) == ["update WorkloadEndpoint", "update NetworkPolicy"]
    assert story(new, old) == ["update NetworkPolicy", "update WorkloadEndpoint"]


def test_a_lone_value_that_loses_and_gains_needs_one_write():
    assert story([endpoint("a", ["web"])], [endpoint("a", ["db"])]) == ["update WorkloadEndpoint"]


def test_beside_such_policies_an_endpoint_or_a_set_needs_two_writes():
    old = [endpoint("a", ["web"]), network_set("192.0.2.1/32"), policy("web", 22), policy("db", 22)]
    new = [endpoint("a", ["db"]), network_set("192.0.2.2/32"), policy("web", 80), policy("db", 80)]

    assert story(old, new) == [
        "narrow NetworkSet",
        "narrow WorkloadEndpoint",
        "update NetworkPolicy",
        "update NetworkPolicy",
    ]


def test_a_key_from_before_regions_goes_only_after_its_successor_is_there():
    east = Keyspace("east")
    old, new = endpoint_of(PORT), endpoint_of(PORT, keyspace=east)

    assert story([old], [new], keyspace=east) == [
        "create WorkloadEndpoint",
        "delete WorkloadEndpoint",
    ]


def test_a_narrowed_endpoint_has_only_the_groups_and_addresses_of_both_values():
    old = endpoint("a", ["web", "ssh"], address_pairs=("10.0.0.7",))
    new = endpoint(
        "a",
        ["db", "ssh"],
        address_pairs=("10.0.0.8",),
        floating_ips=(("10.0.0.5", "192.0.2.1"),),
        port_security=False,
    )

    both = narrowed(old, new)

    assert both["metadata"]["labels"] == endpoint("a", ["ssh"]).labels
    assert both["spec"] == endpoint("a", ["ssh"]).spec


def test_an_endpoint_with_no_address_in_common_stays_but_has_no_group():
    new = endpoint("a", ["web"], fixed_ips=(("10.0.0.6", "10.0.0.1"),))

    both = narrowed(endpoint("a", ["web"]), new)

    assert both["spec"] == new.spec
    assert both["metadata"]["labels"] == endpoint("a", []).labels


@pytest.mark.parametrize(
    ("addresses", "left"), [(("10.0.0.2", "10.0.0.3"), [["10.0.0.2/32"]]), (("10.0.0.3",), [])]
)
def test_a_narrowed_rule_keeps_the_common_addresses_or_goes(addresses, left):
    old = policy("web", 22, remote_addresses=("10.0.0.1", "10.0.0.2"))

    both = narrowed(old, policy("web", 22, remote_addresses=addresses))

    assert [each["source"]["nets"] for each in both["spec"]["ingress"]] == left


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize(
    "junk",
    [
        b"\xff",
        b"[]",
        b'{"spec": 7, "metadata": {"labels": 7}}',
        b'{"spec": {"ingress": [7], "egress": 7, "nets": 7, "ipNetworks": {}, "profiles": "x"}}',
    ],
)
def test_a_value_that_makes_no_sense_permits_nothing(kind, junk):
    assert permissions(kind, junk) == set()
