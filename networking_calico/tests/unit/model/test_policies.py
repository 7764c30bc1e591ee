import pytest
from neutron_lib import constants

from networking_calico.model import protocols, resources
from networking_calico.tests.unit.samples import CREATION, rule, translate_rules

ALLOW = {"action": "Allow", "ipVersion": 4}
SSH = rule("tcp", 22, 22, id="ssh")
ALLOW_SSH = {**ALLOW, "protocol": 6, "destination": {"ports": [22]}}


def criteria_of(neutron_rule):
    policy, problems = translate_rules(neutron_rule)
    [made] = policy.spec[neutron_rule.direction]
    assert problems == []
    assert (made["action"], f"IPv{made['ipVersion']}") == ("Allow", neutron_rule.ethertype)
    return {name: value for name, value in made.items() if name not in ALLOW}


def test_a_group_without_rules_has_a_policy_that_selects_its_members():
    policy, _ = translate_rules()

    assert (policy.etcd_key.name, policy.namespace) == ("ossg.default.web", "openstack")
    assert policy.spec == {
        "selector": "has(sg.projectcalico.org/openstack-web)",
        "ingress": [],
        "egress": [],
    }


@pytest.mark.parametrize("direction", ["ingress", "egress"])
def test_a_rule_with_no_remote_matches_its_port_only(direction):
    made = criteria_of(SSH._replace(direction=direction))

    assert made == {"protocol": 6, "destination": {"ports": [22]}}


@pytest.mark.parametrize("protocol", [None, "any", "0", "ip", "hopopt"])
def test_a_rule_for_any_protocol_names_none(protocol):
    policy, _ = translate_rules(SSH, rule(protocol))

    assert policy.spec["ingress"] == [ALLOW_SSH, ALLOW]


@pytest.mark.parametrize(
    ("ethertype", "protocol", "expected"),
    [
        *(("IPv4", name, "ICMP") for name in ("icmp", "1")),
        *(("IPv6", name, "ICMPv6") for name in ("icmp", "1", "icmpv6", "ipv6-icmp", "58")),
        ("IPv4", "vrrp", 112),
        ("IPv4", "udplite", 136),
        ("IPv4", "TCP", 6),
        ("IPv6", "255", 255),
    ],
)
def test_a_protocol_is_a_number_unless_it_is_icmp(ethertype, protocol, expected):
    assert criteria_of(rule(protocol, ethertype=ethertype)) == {"protocol": expected}


@pytest.mark.parametrize(
    ("low", "high", "icmp"),
    [
        (8, None, {"type": 8}),
        (0, None, {"type": 0}),
        (3, 0, {"type": 3, "code": 0}),
        (254, 255, {"type": 254, "code": 255}),
    ],
)
def test_icmps_port_range_is_a_type_and_a_code(low, high, icmp):
    assert criteria_of(rule("1", low, high)) == {"protocol": "ICMP", "icmp": icmp}


@pytest.mark.parametrize("protocol", ["tcp", "udp", "sctp", "132"])
def test_a_port_range_is_text(protocol):
    assert criteria_of(rule(protocol, 1, 65535))["destination"] == {"ports": ["1:65535"]}


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        ({"remote_ip_prefix": "10.1.2.3/8"}, {"nets": ["10.0.0.0/8"]}),
        ({"remote_ip_prefix": "10.1.2.3"}, {"nets": ["10.1.2.3/32"]}),
        ({"remote_ip_prefix": "::/0", "ethertype": "IPv6"}, {"nets": ["::/0"]}),
        ({"remote_group_id": "db"}, {"selector": "has(sg.projectcalico.org/openstack-db)"}),
        ({"remote_addresses": ("192.0.2.0/24", "2001:db8::/32")}, {"nets": ["192.0.2.0/24"]}),
    ],
    ids=str,
)
def test_the_remote_is_the_source_of_ingress_and_the_destination_of_egress(remote, expected):
    ingress = criteria_of(rule("tcp", 5432, 5432, **remote))
    egress = criteria_of(rule("tcp", 5432, 5432, direction="egress", **remote))

    assert ingress == {"protocol": 6, "source": expected, "destination": {"ports": [5432]}}
    assert egress == {"protocol": 6, "destination": {"ports": [5432], **expected}}


@pytest.mark.parametrize("addresses", [(), ("2001:db8::/32",), ("::ffff:10.0.0.1/128",)], ids=str)
def test_an_address_group_with_nothing_of_the_rules_family_admits_nobody(addresses):
    policy, problems = translate_rules(rule("tcp", 5432, 5432, remote_addresses=addresses))

    assert (policy.spec["ingress"], problems) == ([], [])


@pytest.mark.parametrize("usable", [[], ["2001:db8::/32"]], ids=str)
def test_an_address_that_felix_would_read_in_another_family_is_left_out_and_reported(usable):
    addresses = (*usable, "::ffff:10.0.0.1/128")

    policy, [problem] = translate_rules(rule(ethertype="IPv6", remote_addresses=addresses))

    assert [net for made in policy.spec["ingress"] for net in made["source"]["nets"]] == usable
    assert "rule-1" in problem
    assert "::ffff:10.0.0.1/128" in problem


@pytest.mark.parametrize(
    "odd",
    [
        pytest.param(rule("udplite", 53, 53), id="udplite port"),
        pytest.param(rule("dccp", 53, 53), id="dccp port"),
        pytest.param(rule(None, 53, 53), id="port without a protocol"),
        pytest.param(rule("tcp", 0, 53), id="port 0"),
        pytest.param(rule("tcp", 1, 65536), id="port 65536"),
        pytest.param(rule("tcp", 90, 80), id="backward range"),
        pytest.param(rule("tcp", 80, None), id="half a range"),
        pytest.param(rule("icmp", 255), id="ICMP type 255"),
        pytest.param(rule("icmp", 3, 256), id="ICMP code 256"),
        pytest.param(rule("icmp", None, 0), id="ICMP code without a type"),
        pytest.param(rule("58", 128), id="ICMPv6 type on IPv4"),
        pytest.param(rule("256"), id="protocol 256"),
        pytest.param(rule("quic"), id="unknown protocol"),
        pytest.param(rule(ethertype="ARP"), id="unknown ethertype"),
        pytest.param(rule(direction=None), id="no direction"),
        pytest.param(rule(remote_ip_prefix="::/0"), id="prefix of the other family"),
        pytest.param(rule(remote_ip_prefix="everyone"), id="no prefix"),
        pytest.param(rule(remote_ip_prefix="10.0.0.0/8", remote_addresses=()), id="two remotes"),
    ],
)
def test_a_rule_that_calico_cannot_express_is_reported_and_the_others_stay(odd):
    policy, [problem] = translate_rules(odd, SSH)

    assert (policy.spec["ingress"], policy.spec["egress"]) == ([ALLOW_SSH], [])
    assert problem.startswith("rule rule-1 is left out: ")


def test_a_stateless_group_is_enforced_as_stateful_and_reported():
    policy, [problem] = translate_rules(SSH, stateful=False)

    assert policy.spec["ingress"] == [ALLOW_SSH]
    assert "stateful" in problem


def test_a_policy_too_large_for_etcd_loses_its_largest_rule_first():
    huge = rule(id="huge", remote_addresses=tuple(f"10.0.{n}.0/24" for n in range(256)))

    policy, [problem] = translate_rules(huge, SSH, max_bytes=2048)

    assert policy.spec["ingress"] == [ALLOW_SSH]
    assert "1 of 2 rules are left out, among them huge" in problem


@pytest.mark.parametrize("max_bytes", [2048, 16384])
def test_a_trimmed_policy_fits_with_little_room_to_spare(max_bytes):
    rules = [rule("tcp", n, n, id=f"rule-{n}") for n in range(1, 500)]

    policy, _ = translate_rules(*rules, max_bytes=max_bytes)

    assert max_bytes - 1024 < len(resources.encode(policy, CREATION)) <= max_bytes


def test_a_policy_that_fits_is_left_whole():
    assert translate_rules(SSH, max_bytes=2048) == translate_rules(SSH)


def test_the_protocol_table_is_neutron_libs():
    assert protocols.NUMBERS == constants.IP_PROTOCOL_MAP
