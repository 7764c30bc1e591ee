"""`calico-neutron trace` and `select`, from the command line to etcd.

Port n is in groups n and n + 1, of three. Each group admits tcp port 1000 from its members and
tcp port 1002 from 172.16.2.0/24, and lets little out unless a test opens its egress.
"""

import re
import shlex
import textwrap
import uuid

import pytest
import yaml

from networking_calico.commands import neutron
from networking_calico.tests import CHECKOUT
from networking_calico.tests.functional.diagnosis.conftest import put
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID
from networking_calico.tests.rig.keys import POLICIES, V3

PASSES, DROPPED, NO_END, BAD_USAGE, CANT_TELL = range(5)
OUTSIDE, FLOATING = "172.16.2.9", "203.0.113.5"


def trace(cloud, source, destination, port=1000):
    return cloud.ask_json("trace", source, destination, "--port", str(port))


def add_rule(cloud, command):
    """Store what Neutron would for that `openstack security group rule create`."""
    direction, *flags, group = shlex.split(command)[5:]
    given = dict(zip(flags[::2], flags[1::2], strict=True))
    row = {
        "id": str(uuid.uuid4()),
        "security_group_id": group,
        "direction": direction.removeprefix("--"),
        "ethertype": given["--ethertype"],
        "protocol": given["--protocol"],
        "port_range_min": given.get("--dst-port") or given["--icmp-type"],
        "port_range_max": given.get("--dst-port"),
        "remote_ip_prefix": given.get("--remote-ip"),
        "remote_group_id": given.get("--remote-group"),
        "standard_attr_id": uuid.uuid4().int % 10**9,
    }
    cloud.database.load({"securitygrouprules": [row]})


@pytest.mark.quick
def test_a_packet_that_passes_names_the_group_and_neutrons_rule(cloud):
    [rule] = cloud.database.execute(
        "SELECT id FROM securitygrouprules WHERE security_group_id = :id AND port_range_min = 1000",
        id=cloud.cloud.groups[1],
    )
    revision = cloud.etcd.revision()

    code, text = cloud.ask("trace", "port-0", "FA:16:3E:00:00:01", "--port", "1000")
    _, document = trace(cloud, "10.0.0.2", cloud.cloud.devices[1])

    assert code == PASSES
    assert f"rule {rule['id']} allows IPv4 tcp port 1000 from the members of group group-1" in text
    assert "BROKEN" not in text
    assert document["verdict"] == "passes"
    assert document["to"]["ports"] == [cloud.cloud.ports[1]]
    step = document["legs"][1]["steps"][-1]
    assert (step["tier"], step["group_name"], step["rule_id"]) == ("default", "group-1", rule["id"])
    assert cloud.etcd.revision() == revision


@pytest.mark.parametrize("flags", [["--port", "22"], ["--protocol", "icmp"]], ids=["tcp", "ping"])
def test_the_commands_that_it_prints_let_the_packet_through(healthy, flags):
    code, document = healthy.ask_json("trace", "port-0", "port-1", *flags)
    assert code == DROPPED

    for leg in document["legs"]:
        add_rule(healthy, leg["command"])
    code, document = healthy.ask_json("trace", "port-0", "port-1", *flags)
    assert code == DROPPED
    assert "but not yet in etcd" in document["legs"][0]["advice"]
    assert "differs in spec.egress" in document["from"]["broken"][0]["summary"]

    for leg in document["legs"]:
        healthy.site.resync(*shlex.split(leg["command"])[1:])
    assert healthy.ask("trace", "port-0", "port-1", *flags)[0] == PASSES


def test_a_vm_is_admitted_by_a_group_of_the_same_project_or_else_with_a_caution(cloud):
    cloud.database.execute("UPDATE securitygroups SET project_id = 'one'")
    _, ingress = trace(cloud, "port-0", "port-1", 22)[1]["legs"]
    assert "--remote-group" in ingress["command"]
    assert "--remote-ip" not in ingress["command"]
    add_rule(cloud, ingress["command"])
    cloud.site.resync()
    assert trace(cloud, "port-0", "port-1", 22)[0] == PASSES

    cloud.database.execute("UPDATE securitygroups SET project_id = id")
    cloud.database.execute(
        "DELETE FROM securitygroupportbindings WHERE port_id = :port AND security_group_id = :id",
        port=cloud.cloud.ports[0],
        id=cloud.cloud.groups[1],
    )
    cloud.site.resync()
    _, ingress = trace(cloud, "port-0", "port-1", 23)[1]["legs"]
    assert "--remote-ip 10.0.0.2/32" in ingress["command"]
    assert "Delete the rule when that VM gives up the address" in ingress["advice"]


def test_for_vxlan_the_safe_way_comes_first(cloud):
    _, text = cloud.ask("trace", "port-0", "port-1", "--protocol=udp", "--port=4789")

    assert text.index("another UDP port") < text.index("allowVXLAN") < text.index("felix.cfg")


def test_metadata_passes_and_a_wide_pair_is_named(cloud):
    code, text = cloud.ask("trace", "port-0", "169.254.169.254", "--port=80")
    assert code == PASSES
    assert "must be listening at 127.0.0.1:8775 on compute-0" in text

    cloud.site.give_pair(0, "172.16.2.0/24")
    code, text = cloud.ask("trace", OUTSIDE, "port-1", "--port=1002")
    assert code == CANT_TELL
    assert f"within the address pair 172.16.2.0/24 of port {cloud.cloud.ports[0]}" in text


def test_a_vm_is_found_and_shown_by_its_name(cloud):
    cloud.site.update_port(1, name="")
    cloud.database.execute("DELETE FROM portdnses")
    blank = (
        f"{when}_dns_{what}" for when in ("current", "previous") for what in ("name", "domain")
    )
    named = {"port_id": cloud.cloud.ports[1], "dns_name": "web-7"}
    cloud.database.insert("portdnses", [dict.fromkeys(blank, "") | named])
    title = f"{cloud.cloud.ports[1]} (web-7)"

    assert title in cloud.ask("trace", "port-0", "Web-7", "--port=1000")[1]
    assert title in cloud.ask("explain", "web-7")[1]


def test_the_manuals_policy_blocks_smtp_except_to_the_relay(cloud):
    page = (CHECKOUT / "docs/policies.rst").read_text()
    example = textwrap.dedent(re.search(r"(?s)\n    apiVersion.*?\n\n", page)[0])
    folders = ("tiers", "globalnetworksets", "globalnetworkpolicies")
    for folder, document in zip(folders, yaml.safe_load_all(example), strict=True):
        cloud.etcd.put(f"{V3}/{folder}/{document['metadata']['name']}", document)
    put(cloud, "globalnetworkpolicies/default.typo", selector="role = 'x'")

    code, text = cloud.ask("trace", "port-0", "198.51.100.9", "--port", "25")

    assert code == DROPPED
    assert "GlobalNetworkPolicy security.no-smtp: egress rule 1 denies TCP port 25" in text
    assert "No security group rule can admit it" in text
    assert "Felix ignores GlobalNetworkPolicy default.typo" in text
    assert trace(cloud, "port-0", "192.0.2.25", 25)[0] == PASSES


def test_only_a_sender_on_the_same_host_sees_through_a_floating_ip(cloud):
    cloud.site.give_floating_ip(0, FLOATING)
    cloud.site.resync()

    def seen(source):
        return [leg["destination"] for leg in trace(cloud, source, FLOATING)[1]["legs"]]

    assert seen("port-1") == [FLOATING, "10.0.0.2"]
    assert seen("port-2") == ["10.0.0.2", "10.0.0.2"]
    code, text = cloud.ask("trace", OUTSIDE, FLOATING, "--port", "1002")
    assert code == PASSES
    assert f"Floating IP {FLOATING} becomes 10.0.0.2 on compute-0" in text
    assert trace(cloud, FLOATING, "port-1")[1]["from"]["address"] == "10.0.0.2"


def test_a_broken_end_is_named_and_one_with_no_endpoint_drops_everything(cloud):
    cloud.etcd.delete(cloud.felix[0].heartbeat_key)
    code, document = trace(cloud, "port-0", "port-1")
    assert code == PASSES
    assert document["summary"].endswith(f"but port {cloud.cloud.ports[0]} is broken")

    cloud.etcd.delete(cloud.site.key_of(1))
    for destination in ("port-1", "10.0.4.2"):
        code, document = trace(cloud, "port-0", destination)
        assert code == DROPPED
        assert "has no endpoint" in document["summary"]
        assert document["to"]["broken"][0]["cure"].startswith("calico-resync --port")


def test_it_answers_from_etcd_where_that_differs_from_neutron(cloud):
    key = POLICIES + cloud.cloud.groups[0]  # Port 1 is not in this group.
    policy = cloud.etcd.get(key)
    policy["spec"] |= {"selector": "all()", "ingress": [{"action": "Allow"}]}
    cloud.etcd.put(key, policy)

    code, text = cloud.ask("trace", OUTSIDE, "port-1", "--port", "22")
    assert code == PASSES
    assert "it is in etcd, but Neutron has no such rule" in text

    thief = cloud.etcd.get(cloud.site.key_of(2))
    thief["spec"]["ipNetworks"].append("10.0.4.0/24")
    cloud.etcd.put(cloud.site.key_of(2), thief)
    code, document = trace(cloud, OUTSIDE, "port-1")
    assert code == CANT_TELL
    assert cloud.cloud.ports[2] in document["not_evaluated"][0]


def test_an_end_may_be_only_in_etcd_or_in_another_region(cloud):
    labels = {"projectcalico.org/namespace": "openstack-region-x"}
    name = "workloadendpoints/openstack-region-x/far-openstack-vm-port"
    put(cloud, name, labels, ipNetworks=["10.9.0.2/32"])
    assert trace(cloud, "port-0", "10.9.0.2")[0] == DROPPED
    put(cloud, "networkpolicies/openstack-region-x/open", ingress=[{"action": "Allow"}])
    assert trace(cloud, "port-0", "10.9.0.2")[0] == PASSES

    cloud.site.delete("ports", cloud.cloud.ports[1])
    code, document = trace(cloud, "port-0", cloud.cloud.ports[1])
    assert code == PASSES
    assert "should not be" in document["to"]["broken"][0]["summary"]


def test_what_could_change_the_answer_is_named(cloud):
    code, text = cloud.ask("trace", "port-0", "port-1")
    assert code == CANT_TELL
    assert "These are open: 1000, 1004; all others are closed" in text
    assert cloud.ask_json("trace", OUTSIDE, "port-1")[1]["open_ports"] == [[1002, 1002]]
    assert cloud.ask("trace", "198.51.100.9", "port-1")[0] == DROPPED
    assert trace(cloud, "port-0", "10.0.4.1")[0] == CANT_TELL

    put(cloud, "hostendpoints/eth0", node="compute-1")
    assert trace(cloud, "port-0", "port-1")[0] == PASSES
    put(
        cloud,
        "globalnetworkpolicies/hosts",
        selector="!has(projectcalico.org/namespace)",
        applyOnForward=True,
    )
    code, document = trace(cloud, "port-0", "port-1")
    assert code == CANT_TELL
    assert "at the HostEndpoint eth0 on compute-1" in document["not_evaluated"][0]


def test_an_end_that_is_unknown_or_ambiguous_is_2(cloud):
    cloud.site.update_port(2, name="PORT-3")

    for source, destination, verdict in [
        ("port-0", UNKNOWN_ID, "unknown end"),
        ("10.0.0.22", "port-0", "unknown end"),
        (OUTSIDE, "192.0.2.1", "unknown end"),
        ("port-0", "port-3", "ambiguous end"),
    ]:
        code, document = trace(cloud, source, destination)
        assert (code, document["verdict"]) == (NO_END, verdict)
    assert document["candidates"] == sorted(cloud.cloud.ports[2:])
    for flags in (["2001:db8::1"], ["fe80::1%eth0"], [OUTSIDE, "--protocol=gre", "--port=1"]):
        assert cloud.ask("trace", "port-0", *flags) == (BAD_USAGE, "")


@pytest.mark.quick
@pytest.mark.parametrize("flag", ["--port=0", "--port=http", "--protocol=any", "--protocol=256"])
def test_a_bad_flag_is_3(flag, capsys):
    with pytest.raises(SystemExit) as caught:
        neutron.main(["trace", "a", "b", flag])

    assert caught.value.code == BAD_USAGE
    assert repr(flag.partition("=")[2]) in capsys.readouterr().err


def test_a_server_that_cannot_be_read_never_passes_for_a_drop(healthy):
    healthy.site.configure(database={"connection": f"sqlite:///{healthy.site.folder}/empty.db"})
    (healthy.site.folder / "empty.db").write_text("no database")

    assert healthy.ask("trace", "port-0", "port-1") == (CANT_TELL, "")


def test_a_tenants_text_stays_text(cloud):
    name = "x\nVerdict: it passes.$(reboot)"
    cloud.database.execute("UPDATE securitygroups SET name = :name", name=name)
    cloud.site.update_port(3, name=OUTSIDE)

    _, text = cloud.ask("trace", OUTSIDE, "port-1", "--port", "22")

    assert text.count("\nVerdict:") == 1
    assert "taken to be outside the cloud" in text
    [command] = (line for line in text.splitlines() if "openstack security" in line)
    assert shlex.split(command)[-1] in cloud.cloud.groups


def test_a_port_with_no_group_is_given_one_and_one_with_security_off_is_not(cloud):
    cloud.database.execute("DELETE FROM securitygroupportbindings")
    cloud.site.update_port(0, "portsecuritybindings", port_security_enabled=False)
    cloud.site.resync()
    put(cloud, "globalnetworkpolicies/default.all", types=["Egress"])

    egress, ingress = trace(cloud, "port-0", "port-1")[1]["legs"]

    assert egress["command"] is None
    assert "only a policy of yours" in egress["advice"]
    assert [each.split()[1:4] for each in ingress["command"].split(" && ")] == [
        ["security", "group", "create"],
        ["security", "group", "rule"],  # This one deletes the rules that allow all egress.
        ["security", "group", "rule"],
        ["port", "set", "--security-group"],
    ]
    assert ingress["command"].startswith("group=$(")
    assert ingress["command"].count(' "$group"') == 3


def test_select_lists_the_ports_that_a_selector_picks(healthy):
    selector = "projectcalico.org/openstack-network-name == 'network-1'"
    healthy.etcd.put(healthy.site.key_of(1, "old"), "not json")

    code, document = healthy.ask_json("select", selector)

    assert code == 0
    assert {each["id"] for each in document["ports"]} == set(healthy.cloud.ports[1::2])
    _, text = healthy.ask("select", "all()")
    assert f"{healthy.cloud.devices[1]}  compute-1  project-1  10.0.4.2\n" in text
    assert text.endswith("Ports: 4. Servers: 4.\n")
    healthy.site.give_floating_ip(0, FLOATING)
    healthy.site.resync()
    assert f"10.0.0.2   {FLOATING}\n" in healthy.ask("select", "all()")[1]
    assert healthy.ask("select", "has(nothing)") == (2, "The selector picks no VM.\n")
    assert healthy.ask("select", "(" * 5000) == (BAD_USAGE, "")
