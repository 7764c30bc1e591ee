"""The scope flags, and their values as people type them."""

import uuid

import pytest

from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID, counts, warned_of
from networking_calico.tests.rig.keys import ENDPOINTS, MIGRATIONS, POLICIES, SUBNETS
from networking_calico.util.errors import InputError


@pytest.fixture
def unwritten(any_site):
    any_site.seed()
    return any_site


def test_a_network_stands_for_its_subnets_and_ports(unwritten):
    unwritten.resync("--network", unwritten.cloud.networks[0])

    subnet = SUBNETS + unwritten.cloud.subnets[0]
    assert unwritten.etcd.dump().keys() == {subnet, unwritten.key_of(0), unwritten.key_of(2)}


def test_a_subnet_stands_for_itself_and_its_ports(unwritten):
    unwritten.resync("--subnet", unwritten.cloud.subnets[1])

    subnet = SUBNETS + unwritten.cloud.subnets[1]
    assert unwritten.etcd.dump().keys() == {subnet, unwritten.key_of(1), unwritten.key_of(3)}


def test_a_port_and_a_group_stand_for_themselves_alone(unwritten):
    cloud = unwritten.cloud

    unwritten.resync("--port", cloud.ports[0], "--security-group", cloud.groups[2])

    assert unwritten.etcd.dump().keys() == {unwritten.key_of(0), POLICIES + cloud.groups[2]}


def test_the_groups_of_the_ports_are_included_on_request(unwritten):
    unwritten.resync("--port", unwritten.cloud.ports[0], "--include-sgs-for-ports")

    policies = {POLICIES + group for group in unwritten.cloud.groups[:2]}
    assert unwritten.etcd.dump().keys() == {unwritten.key_of(0), *policies}


def test_a_deleted_port_loses_its_keys_and_one_out_of_scope_does_not(synced):
    synced.delete("ports", *synced.cloud.ports[:2])

    result = synced.resync("--port", synced.cloud.ports[0])

    assert synced.etcd.dump(ENDPOINTS).keys() == {synced.key_of(port) for port in (1, 2, 3)}
    assert result["warnings"] == []


def test_a_port_loses_its_keys_on_an_old_host(synced):
    synced.etcd.put_many({synced.key_of(0, "old", kind): {} for kind in (ENDPOINTS, MIGRATIONS)})

    result = synced.heal("--port", synced.cloud.ports[0])

    assert counts(result, "deleted") == [0, 0, 2]


@pytest.mark.parametrize("flag", ["--network", "--subnet"])
def test_a_deleted_network_or_subnet_is_found_by_the_values_in_etcd(synced, flag):
    cloud = synced.cloud
    synced.delete("ports", cloud.ports[0], cloud.ports[2])
    synced.delete("subnets", cloud.subnets[0])
    synced.delete("networks", cloud.networks[0])

    result = synced.heal(flag, cloud.networks[0] if flag == "--network" else cloud.subnets[0])

    assert counts(result, "deleted") == [1, 0, 2]
    assert result["warnings"] == []


def test_a_deleted_group_loses_its_policy(synced):
    synced.etcd.put(POLICIES + UNKNOWN_ID, {})

    result = synced.heal("--security-group", UNKNOWN_ID)

    assert (counts(result, "deleted"), result["warnings"]) == ([0, 1, 0], [])


def test_a_subnet_with_dhcp_off_has_no_key_but_its_ports_are_resynced(synced):
    subnet = synced.cloud.subnets[0]
    synced.database.execute("UPDATE subnets SET enable_dhcp = 0 WHERE id = :id", id=subnet)
    synced.etcd.delete(synced.key_of(0))

    result = synced.heal("--subnet", subnet)

    assert (counts(result, "deleted"), counts(result, "created")) == ([1, 0, 0], [0, 0, 1])


def test_values_are_taken_as_people_type_them(synced):
    ports = synced.cloud.ports

    result = synced.resync(
        *("--port", f" {ports[0].upper()} , {ports[1].replace('-', '')}"),
        *("--port", f"port-2\r\n{ports[0]}\n"),
    )

    assert result["scope"]["ports"] == ports[:3]
    assert counts(result, "correct") == [0, 0, 3]


def test_a_unique_name_in_any_script_stands_for_its_id(unwritten):
    cloud = unwritten.cloud
    unwritten.database.execute("UPDATE networks SET name = '网络' WHERE name = 'network-1'")

    result = unwritten.resync("--network=网络", "--subnet=subnet-0", "--security-group=group-2")

    assert result["scope"] == {
        "all": False,
        "networks": [cloud.networks[1]],
        "subnets": [cloud.subnets[0]],
        "ports": [],
        "security_groups": [cloud.groups[2]],
        "include_sgs_for_ports": False,
    }


@pytest.mark.parametrize("name", ["nameless", "PORT-0", "port-%", "🙂"])
def test_an_unknown_name_is_refused_before_any_write(site, name):
    site.seed()

    with pytest.raises(InputError, match="neither an ID nor the name of a port"):
        site.resync("--port", "port-1", "--port", name)

    assert site.etcd.count() == 0


def test_an_ambiguous_name_is_refused_with_the_ids_to_choose_from(site):
    cloud = site.seed()
    site.database.execute("UPDATE securitygroups SET name = 'default'")

    outcome = site.command("--security-group", "default")

    assert (outcome.returncode, outcome.stdout, site.etcd.count()) == (2, "", 0)
    assert "3 security groups are named 'default'" in outcome.stderr
    assert all(group in outcome.stderr for group in cloud.groups)


@pytest.mark.parametrize("value", ["", " ", ",", "port-0,"])
def test_an_empty_value_never_widens_into_a_full_resync(site, value):
    site.seed()

    outcome = site.command("--port", value)

    assert (outcome.returncode, site.etcd.count()) == (2, 0)
    assert "an empty value" in outcome.stderr


@pytest.mark.parametrize("flag", ["--network", "--subnet", "--port", "--security-group"])
def test_an_id_that_neither_side_knows_gives_a_warning(synced, flag):
    result = synced.resync(flag, UNKNOWN_ID)

    assert result["ok"]
    assert warned_of(result) == {UNKNOWN_ID: "neither Neutron nor etcd knows this ID"}
    assert counts(result, "etcd_items") == [0, 0, 0]


def test_thousands_of_ids_work(any_site):
    cloud = any_site.seed(ports=300)
    unknown = [str(uuid.uuid4()) for _ in range(3000)]

    result = any_site.resync("--port", ",".join(cloud.ports[1:] + unknown))

    assert counts(result, "created") == [0, 0, 299]
    assert warned_of(result).keys() == set(unknown)


def test_stale_keys_go_whether_their_port_is_named_or_found_through_a_network(synced):
    stale = [synced.key_of(port, "old-host") for port in (0, 1, 2)]
    synced.etcd.put_many({key: {} for key in stale})

    result = synced.resync("--port", synced.cloud.ports[0], "--network", "network-1")

    assert (result["ok"], result["warnings"]) == (True, [])
    assert [synced.etcd.get(key) for key in stale] == [None, None, {}]


def test_a_named_port_is_left_alone_while_the_database_is_down(synced, mariadb):
    revision = synced.etcd.revision()
    mariadb.kill()

    result = synced.resync("--port", synced.cloud.ports[0])

    assert "can't connect to Neutron's database" in result["error"]
    assert synced.etcd.revision() == revision
