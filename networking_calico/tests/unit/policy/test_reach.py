"""``exposed`` lists exactly what ``trace`` lets pass, and what the real Felix did."""

import ipaddress
import json
import random
from pathlib import Path

import pytest

from networking_calico.inspect.describe import traffic_in_words
from networking_calico.model import addresses, protocols
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.policy import fleet, spans
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import PacketVerdict, follow, mostly_cut_off_by
from networking_calico.policy.reach import Reach, State, sweep
from networking_calico.policy.rules import packet_of
from networking_calico.policy.traffic import EVERYTHING, parts_of
from networking_calico.tests.unit.policy.cloud import ALLOW, DENY, PASS, A, B, endpoint, resource

SUBNETS = [ipaddress.ip_network("10.0.0.0/24")]
NETS = ["192.0.2.0/24", "192.0.2.128/25", "198.51.100.7/32", "10.0.0.0/8", "0.0.0.0/0"]
SOURCES = ["192.0.2.1", "192.0.2.128", "192.0.3.0", "198.51.100.7", "10.9.9.9", "8.8.8.8"]
FLOATING = "203.0.113.5"
VMS = endpoint("a", A, "one", ipNATs=[{"internalIP": A, "externalIP": FLOATING}])
VMS |= endpoint("b", B, "two") | endpoint("c", "10.0.0.4", "two", labels={"port": "b"})


def reach_of(*states):
    """Each state is all of etcd's documents."""
    datastores = [Datastore(each) for each in states]
    stored = (StoredEndpoint(*each) for each in states[0].items() if "/workloadend" in each[0])
    vms = list(fleet.vms_of(stored, datastores[0]))
    return Reach(datastores, SUBNETS, vms), vms


def covers(traffic, packet):
    narrower = (
        (traffic.ports, packet.port),
        (traffic.icmp_types, packet.icmp_type),
        (traffic.icmp_codes, 0),
    )
    return packet.protocol in traffic.protocols and all(not own or n in own for own, n in narrower)


def states_for(findings, packet):
    source = ipaddress.ip_address(packet.source)
    return {
        each.judged.state
        for each in findings
        if covers(each.traffic, packet)
        and any(source in ipaddress.ip_network(p) for p in each.prefixes)
    }


def ingress(name, *rules, **spec):
    return resource(f"globalnetworkpolicies/{name}", types=["Ingress"], ingress=list(rules), **spec)


def random_policies(dice):
    def rule():
        traffic = dice.choice(
            [
                {},
                {"notProtocol": "UDP"},
                {"protocol": "ICMP", "icmp": {"type": dice.choice([3, 8])}},
                {"protocol": "TCP", "source": {"ports": [9]}},
                {"protocol": "TCP", "destination": {"ports": [dice.choice([1, 22, "20:25"])]}},
                {"protocol": "UDP", "destination": {"notPorts": ["22:65535"], "nets": [f"{B}/32"]}},
            ]
        )
        peers = dice.choice(
            [
                {},
                {"nets": dice.sample(NETS, 2)},
                {"notNets": NETS[1:3]},
                {"selector": "has(set)"},
                {"notSelector": "has(set)"},
            ]
        )
        return (
            dice.choice([ALLOW, ALLOW, DENY, PASS])
            | traffic
            | {"source": peers | traffic.get("source", {})}
        )

    documents = VMS | resource("globalnetworksets/s", {"set": ""}, nets=dice.sample(NETS[:4], 2))
    documents |= resource("tiers/t", order=1, defaultAction=dice.choice(["Pass", "Deny"]))
    for number in range(3):
        selector, tier = dice.choice(["all()", "port == 'b'"]), dice.choice(["t", "default"])
        documents |= ingress(number, *(rule() for _ in range(3)), selector=selector, tier=tier)
    return documents


def packets_to(address):
    traffic = [(6, 1), (6, 20), (6, 22), (6, 26), (17, 21), (17, 65535), (1, None), (47, None)]
    return [packet_of(source, address, *each) for source in SOURCES for each in traffic]


@pytest.mark.parametrize("seed", range(25))
def test_what_is_listed_agrees_with_trace_and_so_does_what_would_change(seed):
    dice = random.Random(seed)
    before, after = random_policies(dice), random_policies(dice)
    (present, vms), (change, _) = reach_of(before), reach_of(before, after)
    datastores = Datastore(before), Datastore(after)
    listed = {PacketVerdict.PASSES: {State.OPEN}, PacketVerdict.UNKNOWN: {State.UNKNOWN}}

    for vm in vms:
        for address in (*vm.addresses, *vm.floating_ips):
            for packet in packets_to(address):
                now, then = (follow(each, packet).verdict for each in datastores)
                changes = states_for(change.from_outside(vm, address), packet)

                assert states_for(present.from_outside(vm, address), packet) == listed.get(
                    now, set()
                )
                if PacketVerdict.UNKNOWN in (now, then):
                    assert changes == {State.UNKNOWN} or (now is then and not changes)
                elif now is not then:
                    assert changes == {
                        State.OPENS if then is PacketVerdict.PASSES else State.CLOSES
                    }
                else:
                    assert not changes


def test_what_is_listed_agrees_with_the_real_felix():
    recording = json.loads(Path(__file__).with_name("recorded-flows.json").read_text())
    packets = [
        packet_of(source, destination, protocols.NUMBERS[protocol], port or None)
        for source, destination, protocol, port in recording["flows"]
    ]
    from_outside = 0

    for scenario in recording["scenarios"][::3]:
        documents = recording["keys"] | scenario["keys"]
        (reach, vms), datastore = reach_of(documents), Datastore(documents)
        by_address = {address: vm for vm in vms for address in (*vm.addresses, *vm.floating_ips)}
        sweeps = {
            ends: sweep([datastore], *ends, [EVERYTHING]) for ends in {p[:2] for p in packets}
        }
        for packet, passed in zip(packets, scenario["passes"], strict=True):
            expected = {State.OPEN} if passed == "1" else set()
            parts = ((part, each) for span, each in sweeps[packet[:2]] for part in parts_of(span))
            assert {each.state for part, each in parts if covers(part, packet)} == expected
            if packet.source not in by_address:
                findings = reach.from_outside(by_address[packet.destination], packet.destination)
                assert states_for(findings, packet) == expected
                from_outside += 1

    assert from_outside


def words(findings):
    return [(traffic_in_words(each.traffic), each.prefixes or each.vms) for each in findings]


def test_sources_read_as_the_rules_do_and_the_clouds_own_addresses_are_not_outside():
    def tcp(ports, *nets):
        return ALLOW | {
            "protocol": "TCP",
            "destination": {"ports": [ports]},
            "source": {"nets": [*nets]},
        }

    echo = ALLOW | {"protocol": "ICMP", "icmp": {"type": 3, "code": 4}}
    rules = [tcp("1:65535", NETS[0]), tcp(22), tcp(3306, "10.0.0.0/24"), echo]
    reach, vms = reach_of(VMS | ingress("p", *rules))

    assert words(reach.from_outside(vms[1], B)) == [
        ("icmp type 3 code 4", ("0.0.0.0/0",)),
        ("tcp", (NETS[0],)),
        ("tcp 22", ("0.0.0.0/0",)),
    ]
    assert words(reach.from_vms(vms[1], B)) == [
        ("icmp type 3 code 4", 2),
        ("tcp 22", 2),
        ("tcp 3306", 2),
    ]


SSH = ALLOW | {"protocol": "TCP", "destination": {"ports": [22]}}


def test_a_policy_is_not_blamed_for_sources_that_only_another_admits():
    offices = ("192.0.2.0/24", "198.51.100.0/24")
    narrow = ingress("a", SSH | {"source": {"nets": [*offices]}}, order=1)
    reach, vms = reach_of(VMS | narrow | ingress("b", SSH, order=2))

    found = {each.judged.by.name[-1]: each.prefixes for each in reach.from_outside(vms[1], B)}

    assert found == {"a": offices, "b": ("0.0.0.0/0",)}


@pytest.mark.parametrize("order", [1, -1])
def test_a_vm_that_shares_an_address_is_judged_by_itself(order):
    shared = "10.0.0.100"
    documents = endpoint("d", "10.0.0.5", "two", labels={"port": "b"})
    for name, address in (("b", B), ("c", "10.0.0.4")):
        nets = [f"{address}/32", f"{shared}/32"]
        documents |= endpoint(name, address, "two", labels={"port": "b"}, ipNetworks=nets)
    reach, vms = reach_of(dict(list(documents.items())[::order]) | ingress("p", SSH))
    [receiver] = (vm for vm in vms if B in vm.addresses)

    findings = reach.from_vms(receiver, shared)

    assert {each.judged.state: each.vms for each in findings} == {State.OPEN: 1, State.UNKNOWN: 1}


def test_a_change_to_what_is_not_evaluated_is_listed_as_unknown():
    def with_host_policy(rule):
        on_host = ingress("hosts", rule, selector="has(host)", applyOnForward=True)
        return VMS | resource("hostendpoints/eth0", {"host": ""}, node="two") | on_host

    same, vms = reach_of(with_host_policy(ALLOW), with_host_policy(ALLOW))
    changed, _ = reach_of(with_host_policy(ALLOW), with_host_policy(DENY))

    assert same.from_outside(vms[1], B) == ()
    assert [each.judged.state for each in changed.from_outside(vms[1], B)] == [State.UNKNOWN]


@pytest.mark.parametrize(
    ("tier", "rules", "culprit"),
    [
        ("default", [SSH | DENY, PASS], "site, whose Pass skips the security groups"),
        ("t", [SSH], "tier t, whose defaultAction is not Pass, bar what its rules let through"),
    ],
)
def test_the_two_slips_with_pass_are_named_as_cutting_vms_off(tier, rules, culprit):
    group = resource("networkpolicies/openstack/ossg.default.g", types=["Ingress"], ingress=[ALLOW])
    documents = endpoint("a", A, "one", profiles=[]) | group | resource("tiers/t", order=1)
    documents |= ingress("site", *rules, tier=tier, order=10)
    _, vms = reach_of(documents)

    [(direction, named)] = fleet.cut_off(Datastore(documents), vms, mostly_cut_off_by)

    assert direction == "ingress"
    assert named.endswith(culprit)


def test_vms_that_the_same_policies_select_are_judged_once():
    reach, (a, b, c) = reach_of(VMS | ingress("p", ALLOW, selector="port == 'b'"))

    assert reach.from_outside(b, B) is reach.from_outside(c, "10.0.0.4")
    assert reach.from_outside(a, A)[0].judged.by == ("port security", "off")


def test_a_set_that_no_rule_selects_is_not_parsed(monkeypatch):
    documents = VMS | ingress("p", ALLOW | {"source": {"selector": "has(used)"}})
    documents |= resource("globalnetworksets/a", {"used": ""}, nets=[NETS[0]])
    documents |= resource("globalnetworksets/b", {"unused": ""}, nets=["198.18.0.0/15"])
    parsed, parse = [], addresses.parse_prefix
    monkeypatch.setattr(addresses, "parse_prefix", lambda text: parsed.append(text) or parse(text))

    assert (
        follow(Datastore(documents), packet_of("192.0.2.1", B, 6, 1)).verdict
        is PacketVerdict.PASSES
    )
    assert NETS[0] in parsed
    assert "198.18.0.0/15" not in parsed


@pytest.mark.parametrize("seed", range(20))
def test_each_set_has_all_of_a_class_or_none(seed):
    dice = random.Random(seed)
    sets = [[range(*sorted(dice.sample(range(30), 2))) for _ in range(2)] for _ in range(3)]

    classes = [[n for span in own for n in span] for own in spans.partition(range(5, 25), sets)]

    members = [{tuple(any(n in s for s in own) for own in sets) for n in each} for each in classes]
    assert sorted(n for each in classes for n in each) == list(range(5, 25))
    assert all(len(each) == 1 for each in members)
    assert len(set().union(*members)) == len(classes)
