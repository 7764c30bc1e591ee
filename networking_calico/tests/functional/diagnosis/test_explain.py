"""`calico-neutron explain`: each link in turn."""

import pytest

from networking_calico.tests.functional.diagnosis.conftest import Healthy
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID
from networking_calico.tests.rig.keys import MIGRATIONS, POLICIES, SUBNETS, V3

WELL, BROKEN, NO_MATCH = range(3)


def verdict(healthy, what=None):
    code, document = healthy.ask_json("explain", what or healthy.cloud.ports[0])
    [port] = document["ports"]
    return code, port["first_broken"], port["cure"]


def migrate(healthy):
    healthy.site.update_port(0, "ml2_port_bindings", profile='{"migrating_to": "compute-1"}')
    healthy.site.heal()


def lose_the_migration(healthy):
    migrate(healthy)
    healthy.etcd.delete_prefix(MIGRATIONS)


def lose_the_groups(healthy):
    healthy.database.execute("DELETE FROM securitygroupportbindings")
    healthy.etcd.put(f"{V3}/globalnetworkpolicies/for-others", {"spec": {"selector": "has(x)"}})
    healthy.site.heal()


def migrate_to_a_silent_host(healthy):
    migrate(healthy)
    healthy.etcd.delete(healthy.felix[1].heartbeat_key)


def bind_to_a_longer_name(healthy):
    for table in ("ml2_port_bindings", "ml2_port_binding_levels"):
        [level] = healthy.database.execute(
            f"SELECT * FROM {table} WHERE port_id = :id", id=healthy.cloud.ports[0]
        )
        healthy.database.load({table: [{**level, "host": "compute-0.example.test"}]})
    healthy.database.execute("DELETE FROM ml2_port_bindings WHERE host = 'compute-0'")


def clash(healthy):
    healthy.site.give_pair(0, "10.0.4.2")


def never_reported(healthy):
    healthy.etcd.delete(healthy.felix[0].status_key(healthy.port(0)))
    healthy.site.update_port(0, status="DOWN")


def remake_the_endpoint(healthy):
    healthy.etcd.delete(healthy.site.key_of(0))
    healthy.site.resync()


def migrate_to_an_old_report(healthy):
    healthy.felix[1].report(healthy.port(0), "up")
    migrate(healthy)


def stolen_address(healthy):
    """As an earlier release wrote it."""
    healthy.site.give_pair(1, "10.0.0.2")
    thief = healthy.etcd.get(healthy.site.key_of(1))
    thief["spec"]["ipNetworks"].append("10.0.0.2/32")
    healthy.etcd.put(healthy.site.key_of(1), thief)


def open_the_firewall(healthy):
    key = POLICIES + healthy.cloud.groups[0]
    policy = healthy.etcd.get(key)
    policy["spec"]["ingress"].append({"action": "Allow"})
    healthy.etcd.put(key, policy)


def test_a_healthy_port_shows_every_link_and_nothing_is_written(healthy):
    healthy.database.execute(
        "UPDATE securitygrouprules SET protocol = 'udplite' WHERE port_range_min = 1001"
    )
    migrate(healthy)
    healthy.etcd.put(f"{V3}/globalnetworkpolicies/default.mine", {"spec": {"selector": "has(x)"}})
    revision = healthy.etcd.revision()

    code, text = healthy.ask("explain", "port-0")

    assert (code, healthy.etcd.revision(), "BROKEN" in text) == (WELL, revision, False)
    for words in (
        "bound on compute-0",
        "felix: alive on compute-0",
        "endpoint: in etcd, and it matches Neutron",
        "subnet 10.0.0.0/22: in etcd",
        "security group group-1: its policy is in etcd",
        "allows IPv4 tcp port 1000 from the members of group group-0",
        "allows IPv4 udplite port 1001 from 172.16.1.0/24 (LEFT OUT)",
        "allows IPv4 udp port 1003 to 172.16.3.0/24\n",
        "pending work: none",
        "migration: to compute-1, whose Felix has not reported yet",
        "Felix says up, and the port is ACTIVE",
        "projectcalico.org/openstack-network-name = 'network-0'",
        "egress policies: 2, in this order",
        "your policies: 0 of 1 apply to it",
        "Not checked: routing.",
    ):
        assert words in text
    assert text.endswith("Verdict: all is well.\n")


LINKS = {
    "disabled": (lambda h: h.site.update_port(0, admin_state_up=False), "port", "--enable"),
    "not bound": (lambda h: h.site.update_binding(0, vif_type="binding_failed"), "port", "--host"),
    "clash": (clash, "port", "another address"),
    "stolen address": (stolen_address, "endpoint", "--port"),
    "silent": (lambda h: h.etcd.delete(h.felix[0].heartbeat_key), "felix", "start Felix"),
    "deaf": (Healthy.rewind, "felix", "restart Felix on compute-0"),
    "no endpoint": (lambda h: h.etcd.delete(h.site.key_of(0)), "endpoint", "--port"),
    "stale endpoint": (lambda h: h.etcd.put(h.site.key_of(0, "old"), {}), "endpoint", "--port"),
    "no subnet": (lambda h: h.etcd.delete_prefix(SUBNETS), "subnet 10.0.0.0/22", "--subnet"),
    "wrong policy": (open_the_firewall, "security group group-0", "--security-group"),
    "no groups": (lose_the_groups, "security groups", "put it in a security group"),
    "failing work": (
        lambda h: h.add_pending(h.cloud.ports[0], age=9, last_error="it broke"),
        *("pending work", "calico-neutron status"),
    ),
    "no migration": (lose_the_migration, "migration", "--port"),
    "silent target": (migrate_to_a_silent_host, "migration", "start Felix on compute-1"),
    "old report there": (migrate_to_an_old_report, "migration", "start Felix on compute-1"),
    "old report": (remake_the_endpoint, "report", "start Felix on compute-0"),
    "near host": (bind_to_a_longer_name, "felix", "set its FelixHostname to compute-0.example"),
    "down": (lambda h: h.felix[0].report(h.port(0), "down"), "report", "server start"),
    "error": (lambda h: h.felix[0].report(h.port(0), "error"), "report", "Felix's log"),
    "unheard": (lambda h: h.site.update_port(0, status="DOWN"), "report", "workers"),
    "no report": (never_reported, "report", "restart Felix on compute-0. If you run Typha"),
}


@pytest.mark.parametrize("fault", LINKS)
def test_the_verdict_names_the_broken_link_and_a_resync_that_it_gives_cures_it(healthy, fault):
    cause, link, words = LINKS[fault]

    cause(healthy)

    code, first_broken, cure = verdict(healthy)
    assert (code, first_broken, words in cure) == (BROKEN, link, True)
    if cure.startswith("calico-resync"):
        healthy.site.resync(*cure.split()[1:])
        healthy.felix[0].heartbeat()
        assert verdict(healthy) == (WELL, None, None)


@pytest.mark.parametrize(
    ("cause", "host"), [(remake_the_endpoint, 0), (migrate_to_an_old_report, 1)]
)
def test_a_heartbeat_makes_a_report_count_that_is_older_than_its_endpoint(healthy, cause, host):
    cause(healthy)

    healthy.felix[host].heartbeat()

    assert verdict(healthy) == (WELL, None, None)


def test_the_policies_that_select_a_port_are_shown_in_order_for_each_direction(healthy):
    healthy.site.update_port(1, "portsecuritybindings", port_security_enabled=False)
    healthy.database.execute(
        "DELETE FROM securitygroupportbindings WHERE port_id = :id", id=healthy.cloud.ports[1]
    )
    healthy.site.resync()
    assert "so all traffic is allowed" in healthy.ask("explain", "port-1")[1]

    deny = {"types": ["Egress"], "egress": [{"action": "Deny"}]}
    healthy.etcd.put(f"{V3}/globalnetworkpolicies/quarantine", {"spec": deny})
    healthy.etcd.put(f"{V3}/networkpolicies/openstack/zebra", {"spec": deny | {"order": 5}})

    _, text = healthy.ask("explain", "port-1")
    assert "all traffic is allowed" not in text
    assert "the policies below decide its egress\n" in text
    assert "denies all traffic" in text
    [port] = healthy.ask_json("explain", "port-0")[1]["ports"]
    groups = sorted(healthy.cloud.groups[:2])
    assert [each["group_id"] for each in port["policies"]["ingress"]] == groups
    assert [each["group_id"] for each in port["policies"]["egress"]] == [None, *groups, None]
    assert port["labels"]["projectcalico.org/orchestrator"] == "openstack"
    [caveat] = port["caveats"]
    assert caveat.startswith("GlobalNetworkPolicy quarantine has a Deny, but it has no order")


def test_a_virtual_address_finds_the_vms_that_have_it_and_says_that_traffic_wont_follow(healthy):
    healthy.site.update_port(3, device_owner="", device_id="")
    healthy.site.update_port(3, project_id=next(iter(healthy.cloud.projects)))
    healthy.site.give_pair(0, "10.0.4.3")
    healthy.site.give_pair(2, "10.0.4.3/32")
    healthy.site.resync()

    code, document = healthy.ask_json("explain", "10.0.4.3")

    assert code == WELL
    assert {port["id"] for port in document["ports"]} == set(healthy.cloud.ports[::2])
    assert all("won't follow its holder" in port["caveats"][0] for port in document["ports"])


def test_the_verdict_mentions_a_wide_pair_and_a_subnet_that_gets_no_dhcp(healthy):
    healthy.site.give_pair(0, "10.9.0.0/24")
    healthy.database.execute("UPDATE subnets SET gateway_ip = NULL")
    healthy.site.resync()

    code, text = healthy.ask("explain", "port-0")

    last_lines = text.partition("Verdict: ")[2]
    assert code == WELL
    assert "all is well" not in last_lines
    assert "10.9.0.0/24 is left out" in last_lines
    assert "has no gateway" in last_lines


def spellings(healthy):
    port = healthy.port(0)
    ids = (port["id"].upper(), port["id"].replace("-", ""), port["device_id"].upper())
    return (*ids, "10.0.0.2", "203.0.113.5", "FA:16:3E:00:00:00", "fa-16-3e-00-00-00")


def test_a_port_is_found_however_it_is_given(healthy):
    healthy.site.give_floating_ip(0, "203.0.113.5")
    healthy.site.heal()

    for what in (*spellings(healthy), " PORT-0 "):
        code, document = healthy.ask_json("explain", what)
        assert (code, [port["id"] for port in document["ports"]]) == (WELL, healthy.cloud.ports[:1])


def test_a_port_that_only_etcd_knows_is_found_too(healthy):
    healthy.site.give_floating_ip(0, "203.0.113.5")
    healthy.site.heal()
    healthy.database.execute("DELETE FROM floatingips")
    healthy.database.execute("DELETE FROM ipallocations WHERE ip_address = '203.0.113.5'")
    healthy.site.delete("ports", healthy.cloud.ports[0])

    for what in spellings(healthy):
        cure = f"calico-resync --port {healthy.cloud.ports[0]}"
        assert verdict(healthy, what) == (BROKEN, "endpoint", cure)


def test_each_of_a_servers_ports_is_explained_and_one_broken_is_enough(healthy):
    healthy.site.update_port(2, device_id=healthy.cloud.devices[0])

    code, document = healthy.ask_json("explain", healthy.cloud.devices[0])

    assert (code, sorted(port["ok"] for port in document["ports"])) == (BROKEN, [False, True])


@pytest.mark.parametrize("what", [UNKNOWN_ID, "10.0.0.22", "10.0.0.1", "port-%", "🙂"])
def test_what_matches_nothing_is_2(healthy, what):
    code, text = healthy.ask("explain", what)

    assert (code, text.startswith("Nothing matches")) == (NO_MATCH, True)


def test_a_tenants_name_cannot_forge_a_verdict(healthy):
    healthy.database.execute(
        "UPDATE securitygroups SET name = :name", name="x\nVerdict: all is well."
    )

    _, text = healthy.ask("explain", "port-0")

    assert "\nVerdict: all is well." not in text


def test_a_port_whose_rows_can_not_be_read_is_named_as_such(healthy):
    port = healthy.cloud.ports[0]
    healthy.database.execute_unchecked(f"UPDATE ports SET network_id = 'gone' WHERE id = '{port}'")

    code, text = healthy.ask("explain", port)

    assert code == 1
    assert "port: its keys stay as they are, because of KeyError: 'gone'" in text
