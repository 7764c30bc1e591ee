"""What the recording of Felix doesn't show: rarer criteria, ties, and every "can't tell"."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from networking_calico.inspect.describe import policy_rule_in_words
from networking_calico.policy.evaluate import PacketVerdict, follow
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
FROM_PORT_9 = TCP | {"source": {"ports": [9]}}


def to(**criteria):
    return {"destination": criteria}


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
    "namespaceSelector": policy("p", DENY, namespaceSelector="all()"),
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
    "HostEndpoint eth0 on two": resource("hostendpoints/eth0", node="two"),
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
        (policy("p", ALLOW, namespaceSelector="all()"), PASSES),
        (policy("p", {"action": "Reject"}, selector="has(nothing)"), PASSES),
        (policy("p", ALLOW) | endpoint("a", A, "one", profiles=["mine"]), PASSES),
        (policy("p", ALLOW | FROM_PORT_9) | endpoint("b", B, "two", profiles=[]), DROPPED),
        (policy("p", DENY) | resource("hostendpoints/eth0", node="two"), DROPPED),
        (resource("hostendpoints/eth0", node="three"), PASSES),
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
    ],
)
def test_a_policy_that_felix_drops_has_no_effect_and_is_listed(invalid):
    datastore = datastore_of(invalid)

    assert send(invalid).verdict is PASSES
    assert [each.name for each in datastore.ignored_policies(datastore.endpoints[0])] == ["p"]


@pytest.mark.parametrize("address", ["10.0.0.1", "169.254.169.254", "224.0.0.1", "198.51.100.7", A])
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
        ("node.one", {"allowVXLANPacketsFromWorkloads": True}, "udp", 4789, UNKNOWN),
        ("node.two", {"allowVXLANPacketsFromWorkloads": True}, "udp", 4789, DROPPED),
    ],
)
def test_tunnels(name, fields, protocol, port, verdict):
    configuration = resource(f"felixconfigurations/{name}", **fields)

    assert send(configuration, protocol=protocol, port=port).verdict is verdict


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
    specs = {True: {}, False: {"selector": "has(x)"}, None: {"namespaceSelector": "all()"}}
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
