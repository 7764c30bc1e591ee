"""What the recording of Felix doesn't show: rarer criteria, ties, and every "can't tell"."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from networking_calico.inspect.describe import policy_rule_in_words
from networking_calico.policy.evaluate import PacketVerdict, cut_off_by, follow
from networking_calico.policy.parsing import PolicyParser
from networking_calico.policy.rules import Packet
from networking_calico.tests.rig.keys import V3
from networking_calico.tests.unit.policy.cloud import (
    ALLOW,
    DENY,
    LOG,
    OUTSIDE,
    PASS,
    A,
    B,
    datastore_of,
    endpoint,
    policy,
    resource,
    send,
)

PASSES, DROPPED, UNKNOWN = PacketVerdict
TCP = {"protocol": "TCP"}
POOL = resource("ippools/p", cidr=f"{A}/32", natOutgoing=True)
FROM_PORT_9 = TCP | {"source": {"ports": [9]}}


def to(**criteria):
    return {"destination": criteria}


def settings_of(name, created="", annotations=None, **spec):
    named = {f"config.projectcalico.org/{k}": v for k, v in (annotations or {}).items()}
    metadata = {"creationTimestamp": created, "annotations": named}
    return {f"{V3}/felixconfigurations/{name}": {"metadata": metadata, "spec": spec}}


@pytest.mark.parametrize(
    ("criteria", "packet", "verdict"),
    [
        ({"protocol": "6"}, {}, PASSES),
        ({"protocol": "UDPLite"}, {"protocol": "udplite", "port": None}, PASSES),
        ({"protocol": "SCTP"} | to(ports=["80"]), {"protocol": "sctp"}, PASSES),
        ({"protocol": "ICMP", "icmp": {"type": 8, "code": 0}}, {"protocol": "icmp"}, PASSES),
        ({"protocol": "ICMP", "icmp": {"type": 8, "code": 1}}, {"protocol": "icmp"}, DROPPED),
        ({"protocol": "ICMP", "notICMP": {"type": 8, "code": 1}}, {"protocol": "icmp"}, PASSES),
        (to(nets=[B]), {}, PASSES),
        (to(nets=[], selector="", ports=[]), {}, PASSES),
        (to(notNets=["fd00::/8"]), {}, DROPPED),
        (to(notNets=["0.0.0.0/0"]), {}, DROPPED),
        (to(namespaceSelector="!has(team) && all()"), {}, PASSES),
        (to(namespaceSelector="has(port)"), {}, DROPPED),
        (TCP, {"port": None}, PASSES),
        (TCP | to(ports=["1:65535"]), {"port": None}, PASSES),
        (TCP | to(ports=[80]), {"port": None}, UNKNOWN),
        (TCP | to(ports=[80, "http"]), {}, PASSES),
        (FROM_PORT_9, {"protocol": "udp"}, DROPPED),
    ],
)
def test_a_rules_criteria(criteria, packet, verdict):
    assert send(policy("p", ALLOW | criteria), **packet).verdict is verdict


UNSURE = {
    "source.ports": policy("p", ALLOW | FROM_PORT_9),
    "named port 'http'": policy("p", ALLOW | TCP | to(notPorts=["http"])),
    "destination.services": policy("p", ALLOW | to(services={"name": "x"})),
    "destination.serviceAccounts": policy("p", ALLOW | to(serviceAccounts={"names": ["x"]})),
    "http": policy("p", ALLOW | {"http": {"methods": ["GET"]}}),
    "destination.netz": policy("p", ALLOW | to(netz=[OUTSIDE])),
    "serviceAccountSelector": policy("p", DENY, serviceAccountSelector="all()"),
    "preDNAT": policy("p", DENY, preDNAT=True),
    "the limit is 20": policy("p", DENY, selector="(" * 21 + "all()" + ")" * 21),
    "the limit is 16384": policy("p", ALLOW | to(selector="all()" + " " * 20_000)),
    "'Reject' is no action": policy("p", DENY, {"action": "Reject"}),
    "'10.0.0.300' is no net": policy("p", DENY | to(nets=["10.0.0.300"])),
    "order has the wrong JSON type": policy("p", DENY, order="1"),
    "no JSON object": {f"{V3}/globalnetworkpolicies/p": None},
    "Tier t can't be read": policy("p", ALLOW, tier="t") | resource("tiers/t", order=[]),
    "the profile mine": endpoint("a", A, "one", profiles=["mine"]),
    "labels that a profile gives": endpoint("b", B, "two", profiles=["mine"])
    | resource("profiles/mine", labelsToApply={"k": "v"})
    | policy("p", ALLOW | to(selector="has(k)")),
    "has a bad net": resource("globalnetworksets/s", {"k": ""}, nets=[B, "x"])
    | policy("p", ALLOW | to(selector="has(k)")),
    "HostEndpoint eth0 on two": resource("hostendpoints/eth0", {"k": ""}, node="two")
    | policy("p", DENY, selector="has(k)", applyOnForward=True),
    "IPPool p has natOutgoing": POOL,
    "iptablesFilterAllowAction": settings_of("node.two", iptablesFilterAllowAction="Return"),
    "may apply: one has no Node": settings_of("s", nodeSelector="all()"),
    "interfacePrefix": resource("felixconfigurations/node.one", interfacePrefix="cali"),
    f"{B} is on 2 endpoints": endpoint("c", B, "two"),
    f"{A} is on 2 endpoints": endpoint("c", A, "two", namespace="openstack-region-x"),
}


@pytest.mark.parametrize("name", UNSURE)
def test_what_is_not_evaluated_is_named(name):
    journey = send(UNSURE[name])

    assert journey.verdict is UNKNOWN
    assert name in " ".join(journey.doubts)


@pytest.mark.parametrize(
    ("resources", "verdict"),
    [
        (policy("p", ALLOW | FROM_PORT_9, ALLOW), PASSES),
        (policy("p", DENY | FROM_PORT_9), DROPPED),
        (policy("p", LOG | FROM_PORT_9, ALLOW, DENY | FROM_PORT_9), PASSES),
        (policy("p", ALLOW, serviceAccountSelector="all()"), PASSES),
        (policy("p", {"action": "Reject"}, selector="has(nothing)"), PASSES),
        (policy("p", ALLOW) | endpoint("a", A, "one", profiles=["mine"]), PASSES),
        (policy("p", ALLOW | FROM_PORT_9) | endpoint("b", B, "two", profiles=[]), DROPPED),
        (policy("p", DENY) | resource("hostendpoints/eth0", node="two"), DROPPED),
        (resource("hostendpoints/eth0", node="two"), PASSES),
        (
            resource("hostendpoints/eth0", node="two") | policy("p", ALLOW, applyOnForward=True),
            PASSES,
        ),
        (policy("p", DENY, namespaceSelector="team == 'x'"), PASSES),
        (policy("p", DENY, namespaceSelector="all()"), DROPPED),
        (policy("p", DENY | to(notNets=["192.0.2.0/24", "::/0"]), ALLOW), DROPPED),
        (POOL | resource("ippools/q", cidr=f"{B}/32"), PASSES),
        (POOL | policy("p", DENY), DROPPED),
        (resource("felixconfigurations/node.one", vxlanPort=80), PASSES),
        (endpoint("b", B, "three"), PASSES),
    ],
)
def test_a_doubt_that_cannot_change_the_answer_does_not(resources, verdict):
    assert send(resources).verdict is verdict


@pytest.mark.parametrize(
    "invalid",
    [
        policy("p", DENY, selector="port = 'a'"),
        policy("p", DENY, ingress=[ALLOW | to(selector="has(")]),
        policy("p", DENY, DENY | {"protocol": 0}),
        policy("p", DENY, DENY | {"protocol": "ICMP", "icmp": {"type": 255}}),
        policy("p", DENY, DENY | {"protocol": 33} | to(ports=[1])),
        policy("p", DENY, DENY | {"protocol": "ICMP", "source": {"ports": [1]}}),
        policy("p", DENY, DENY | {"protocol": "ICMP"} | to(notPorts=["http"])),
        policy("p", DENY, DENY | to(ports=[1])),
        policy("p", DENY, DENY | {"protocol": "tcp"}),
        policy("p", DENY, DENY | {"ipVersion": 5}),
    ],
)
def test_a_policy_that_felix_drops_has_no_effect_and_is_listed(invalid):
    datastore = datastore_of(invalid)

    assert send(invalid).verdict is PASSES
    assert [each.name for each in datastore.ignored_policies(datastore.endpoints[0])] == ["p"]


@pytest.mark.parametrize("address", ["10.0.0.1", "169.254.169.253", "224.0.0.1", "198.51.100.7", A])
def test_a_packet_that_is_not_forwarded_is_not_judged(address):
    resources = endpoint("a", A, "one", ipv4Gateway="10.0.0.1")
    resources |= resource("nodes/one", bgp={"ipv4Address": "198.51.100.7/24"})

    assert send(resources, to=address).verdict is UNKNOWN
    assert send(resources, to=OUTSIDE).verdict is PASSES


@pytest.mark.parametrize(
    ("name", "fields", "protocol", "port", "verdict"),
    [
        ("default", {}, "ipip", None, DROPPED),
        ("default", {}, "udp", None, UNKNOWN),
        ("default", {"allowIPIPPacketsFromWorkloads": True}, "ipip", None, PASSES),
        ("default", {"allowIPIPPacketsFromWorkloads": True}, "udp", 4789, DROPPED),
        ("default", {"allowVXLANPacketsFromWorkloads": True}, "udp", 4789, PASSES),
        ("default", {"vxlanPort": 8472}, "udp", 4789, PASSES),
        ("default", {"vxlanPort": 8472}, "udp", 8472, DROPPED),
        ("node.one", {"allowVXLANPacketsFromWorkloads": True}, "udp", 4789, PASSES),
        ("node.two", {"allowVXLANPacketsFromWorkloads": True}, "udp", 4789, DROPPED),
    ],
)
def test_tunnels(name, fields, protocol, port, verdict):
    configuration = resource(f"felixconfigurations/{name}", **fields)

    assert send(configuration, protocol=protocol, port=port).verdict is verdict


def test_a_setting_comes_from_the_host_then_its_oldest_selector_then_the_default():
    layers = [
        settings_of("default", vxlanPort=1),
        settings_of("default", annotations={"VXLANPORT": "2"}, vxlanPort=1),
        settings_of("newer", "2026", nodeSelector="has(rack)", vxlanPort=3),
        settings_of("older", "2025", nodeSelector="has(rack)", vxlanPort=4),
        settings_of("node.one", vxlanPort=5),
    ]
    others = resource("nodes/one", {"rack": "1"}) | resource("nodes/two")
    others |= settings_of("oldest", "2020", nodeSelector="has(gpu)", vxlanPort=6)

    for count in range(1, len(layers) + 1):
        sent = {
            port: send(others, *layers[:count], protocol="udp", port=port) for port in range(1, 7)
        }
        assert [port for port, each in sent.items() if each.verdict is DROPPED] == [count]


def test_settings_for_ipv6_and_for_floating_ips():
    nats = [{"internalIP": B, "externalIP": "203.0.113.1"}]
    both = endpoint("b", B, "two", ipNATs=nats, ipNetworks=[f"{B}/32", "fd00::3/128"])
    off = settings_of("default", annotations={"Ipv6Support": "no"}, floatingIPs="Disabled")
    ipv6, floating = {"source": "2001:db8::1", "to": "fd00::3"}, {"to": "203.0.113.1"}

    assert [send(both, **each).verdict for each in (ipv6, floating)] == [PASSES, PASSES]
    assert [send(both, off, **each).verdict for each in (ipv6, floating)] == [DROPPED, UNKNOWN]


def test_metadata_and_dns_reach_the_host_whatever_the_policies_say():
    denied = policy("p", DENY) | endpoint("a", A, "one", ipv4Gateway="10.0.0.1")
    metadata = {"to": "169.254.169.254", "port": 80}

    assert "listening at 127.0.0.1:8775 on one" in send(denied, **metadata).reason
    assert ":8000" in send(denied, settings_of("default", metadataPort=8000), **metadata).reason
    assert send(denied, to="10.0.0.1", protocol="udp", port=53).verdict is PASSES
    assert send(denied, settings_of("default", metadataAddr="none"), **metadata).verdict is UNKNOWN


def test_a_masqueraded_packet_is_judged_as_it_is_only_on_its_own_host():
    closed = policy("in", selector="port == 'b'", types=["Ingress"])

    assert send(POOL, closed).verdict is UNKNOWN
    assert send(POOL, closed, endpoint("c", "10.0.0.4", "one"), to="10.0.0.4").verdict is PASSES


def test_some_releases_of_felix_take_the_tier_from_the_name():
    first = resource("tiers/ops", order=1) | policy("site", DENY, tier="ops", order=2)
    datastore, packet = datastore_of(first, policy("open", ALLOW, order=1)), Packet(A, B, 6, 80)

    assert follow(datastore, packet).verdict is DROPPED
    assert follow(datastore.with_tiers_from_names(), packet).verdict is PASSES


@pytest.mark.parametrize(
    ("resources", "culprit"),
    [
        (policy("p", DENY), "GlobalNetworkPolicy p"),
        (policy("p", DENY | to(nets=["0.0.0.0/0"]), ALLOW), "GlobalNetworkPolicy p"),
        (policy("p", DENY | {"source": {"nets": [f"{A}/32"]}}, ALLOW), "GlobalNetworkPolicy p"),
        (policy("p", DENY | {"source": {"nets": [f"{B}/32"]}}, ALLOW), ""),
        (policy("p", DENY | TCP, tier="t"), "tier t, whose defaultAction is not Pass"),
        (policy("p", DENY | TCP, tier="t") | resource("tiers/t", defaultAction="Pass"), ""),
        (policy("p", ALLOW | TCP, DENY), ""),
        (policy("p", DENY | TCP) | policy("openstack/ossg.default.1"), ""),
    ],
)
def test_what_drops_all_of_a_vms_traffic_is_named(resources, culprit):
    datastore = datastore_of(resources)

    assert cut_off_by(datastore, datastore.endpoints[0], "egress") == culprit


def test_a_tier_with_no_order_comes_after_those_with_one_and_before_those_with_no_resource():
    tiers = resource("tiers/z", order=1e9) | resource("tiers/y") | resource("tiers/x")
    policies = (policy(name, PASS, tier=name) for name in ("a", "default", "x", "y", "z"))

    [walk] = send(tiers, *policies).egress

    assert [step.tier.name for step in walk.steps if step.tier] == ["z", "x", "y", "a", "default"]


def test_an_older_felix_breaks_a_tie_by_namespace_first():
    datastore = datastore_of(policy("b", DENY), policy("openstack/a", ALLOW))
    packet = Packet(A, B, 6, 80)

    assert follow(datastore, packet).verdict is PASSES
    assert follow(datastore.with_old_order(), packet).verdict is DROPPED


def test_a_migration_matters_if_the_hosts_see_different_addresses():
    nats = [{"internalIP": B, "externalIP": OUTSIDE}]
    moving = endpoint("b", B, "two", ipNATs=nats) | endpoint("b", B, "one", ipNATs=nats)

    assert send(moving, to=OUTSIDE).verdict is PASSES
    assert send(moving, policy("p", ALLOW | to(nets=[B])), to=OUTSIDE).verdict is UNKNOWN


def test_a_rule_in_words():
    stored = DENY | TCP | {"ipVersion": 4, "source": {"selector": "has(k)"}}
    stored |= to(ports=[*range(20, 27)], notNets=["10.0.0.0/8"])

    assert policy_rule_in_words(PolicyParser().rule(stored, "")) == (
        "denies IPv4 TCP port 20 or 21 or 22 or 23 or 24 or 2 more from what matches [has(k)] "
        "to outside 10.0.0.0/8"
    )


# Each policy has a tier, may or may not apply, and has rules that may or may not match.
TRUTHS = st.sampled_from([True, False, None])
RULES = st.lists(st.tuples(st.sampled_from([ALLOW, DENY, PASS, LOG]), TRUTHS), max_size=2)
POLICIES = st.lists(st.tuples(st.sampled_from("st"), TRUTHS, RULES), max_size=3)


def verdict_under(policies, decide):
    """`decide` turns each None, a doubt, into True, False or None."""
    rules = {True: {}, False: {"protocol": "UDP"}, None: FROM_PORT_9}
    specs = {True: {}, False: {"selector": "has(x)"}, None: {"serviceAccountSelector": "all()"}}
    resources = resource("tiers/s", order=1, defaultAction="Pass")
    for number, (tier, applies, own) in enumerate(policies):
        egress = [action | rules[decide() if hit is None else hit] for action, hit in own]
        spec = specs[decide() if applies is None else applies]
        resources |= policy(f"p{number}", *egress, tier=tier, **spec)
    return send(resources).verdict


@settings(max_examples=60)
@given(POLICIES)
def test_the_verdict_is_unknown_exactly_when_the_doubts_could_change_it(policies):
    doubts = repr(policies).count("None")
    ways = itertools.product([True, False], repeat=doubts)
    possible = {verdict_under(policies, iter(way).__next__) for way in ways}

    verdict = verdict_under(policies, lambda: None)

    assert verdict is (possible.pop() if len(possible) == 1 else UNKNOWN)


@pytest.mark.parametrize("junk", [None, True, 7, -1.5, "x", [], [None], [{}], {"x": []}], ids=repr)
def test_no_stored_value_is_a_crash(junk):
    side = dict.fromkeys(["nets", "notNets", "ports", "selector", "namespaceSelector"], junk)
    fields = ["action", "protocol", "ipVersion", "icmp", "source"]
    rules = [junk, *(ALLOW | {each: junk} for each in fields)]
    rules += [ALLOW | to(**{name: value}) for name, value in side.items()]
    cases = [policy("p", rule) for rule in rules]
    cases += [policy("p", **{each: junk}) for each in ("tier", "order", "types", "selector")]
    cases += [endpoint("b", B, "two", **{each: junk}) for each in ("ipNATs", "ipNetworks")]
    cases += [resource("networksets/n/s", {"k": junk}, nets=junk)]
    cases += [resource("nodes/one", bgp=junk, addresses=junk)]

    for case in cases:
        for walk in send(case, to=OUTSIDE).egress:
            assert all(policy_rule_in_words(step.rule) for step in walk.steps if step.rule)
