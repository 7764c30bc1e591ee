"""From etcd's values to dnsmasq's lines, on plain data. tests/dhcp has real clients."""

import ipaddress
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from networking_calico.dhcp.guests import guests_of
from networking_calico.dhcp.links import Host, HostLink
from networking_calico.dhcp.plan import Tap, plan
from networking_calico.dhcp.settings import AgentSettings
from networking_calico.tests.rig.dhcp_guest import annotate, endpoint_document, key_of

SETTINGS = AgentSettings("compute-1", Path("/state"))
SUBNET = {"network_id": "net", "cidr": "10.65.0.0/24", "gateway_ip": "10.65.0.1"}
SUBNET_6 = {"network_id": "net", "cidr": "fd65::/64", "gateway_ip": "fd65::1"}
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def planned(endpoints, subnets=(SUBNET, SUBNET_6)):
    """The lines of each server, and the problems."""
    problems, by_key = [], {key_of(each): each for each in endpoints}
    guests = guests_of(by_key, {str(n): e for n, e in enumerate(subnets)}, "cloud", problems)
    made = plan(guests.values(), dict.fromkeys(guests, Tap(7, 1500)), (), SETTINGS, problems)
    lines = {name: [*each.lines, *dict(each.options)] for name, each in made.servers.items()}
    return lines, problems


def test_only_a_fixed_ip_on_a_subnet_of_its_own_network_is_served():
    served = endpoint_document("net", "10.99.0.7", "10.65.0.7", "10.65.0.8", pairs=["10.65.0.5"])
    only_a_pair = endpoint_document("net", "10.99.0.8", pairs=["10.65.0.6"])
    of_another_network = endpoint_document("other", "10.65.0.9")
    tap, mac = served["spec"]["interfaceName"], served["spec"]["mac"]

    lines, problems = planned([served, only_a_pair, of_another_network])

    assert lines.keys() == {tap, "dns-net"}
    assert f"dhcp-host={mac},10.65.0.7" in lines[tap]
    assert problems == []


@pytest.mark.parametrize(
    ("fields", "line"),
    [
        ({"dns_servers": ["0.0.0.0"]}, "dhcp-option=option:dns-server"),
        (
            {"host_routes": [{"destination": "0.0.0.0/0", "nexthop": "10.65.0.9"}]},
            "dhcp-option=option:classless-static-route,0.0.0.0/0,10.65.0.9",
        ),
    ],
)
def test_a_subnet_may_turn_dns_off_or_name_another_default_route(fields, line):
    endpoint = endpoint_document("net", "10.65.0.7")

    assert line in planned([endpoint], [SUBNET | fields])[0][endpoint["spec"]["interfaceName"]]


def test_a_subnet_with_only_one_mode_is_served_as_stateful():
    endpoint = endpoint_document("net", "fd65::7")

    lines, _ = planned([endpoint], [SUBNET_6 | {"ipv6_address_mode": "slaac"}])

    assert "dhcp-range=fd65::,static,off-link,64,86400" in lines[endpoint["spec"]["interfaceName"]]


def test_many_ipv6_addresses_do_not_make_a_line_too_long_for_dnsmasq():
    addresses = [f"fd65:1111:2222:3333:4444:5555:6666:{0x1000 + n:x}" for n in range(40)]
    endpoint = endpoint_document("net", "10.65.0.7", *addresses)

    lines, [problem] = planned([endpoint], [SUBNET, SUBNET_6 | {"cidr": "fd65::/16"}])

    assert max(len(line) for own in lines.values() for line in own) < 1000
    assert "only its first 20 addresses" in problem


def test_the_host_takes_no_vms_address_to_serve_a_wide_ipv6_subnet():
    endpoint = endpoint_document("net", "10.65.0.7", "fd65:0:0:1::")

    lines, [problem] = planned([endpoint], [SUBNET, SUBNET_6 | {"cidr": "fd65::/48"}])

    assert "fd65:0:0:1:: is not served" in problem
    assert "enable-ra" not in lines[endpoint["spec"]["interfaceName"]]


def test_only_a_link_that_is_named_after_a_port_is_a_vms_tap():
    address = ipaddress.ip_interface("192.0.2.11/24")
    host = Host({1: HostLink("tap0", 1500), 2: HostLink("tapb8d9555f-c9", 1500)}, {(1, address): 0})

    assert list(host.taps) == ["tapb8d9555f-c9"]
    assert host.own_networks == {address.network}


@given(st.text(), st.text(), st.text())
def test_a_tenants_text_makes_no_line_and_changes_no_other_ports(fqdn, name, value):
    neighbour, own = endpoint_document("net", "10.65.0.7"), endpoint_document("net", "10.65.0.8")
    before, _ = planned([neighbour, own])
    annotate(own, fqdn=fqdn, dhcp_options=[[4, name, "1"], [4, "67", value]])
    subnet = SUBNET_6 | {"dns_servers": [f"fe80::1%{value}"]}

    after, _ = planned([neighbour, own], [SUBNET, subnet])

    tap = neighbour["spec"]["interfaceName"]
    assert after[tap] == before[tap]
    assert all(line.isprintable() for lines in after.values() for line in lines)


@given(st.data())
def test_junk_in_one_key_costs_no_other_guest_its_lease(data):
    good, bad = endpoint_document("net", "10.65.0.7"), endpoint_document("other", "10.66.0.7")
    key, subnet = key_of(bad), SUBNET | {"network_id": "other", "cidr": "10.66.0.0/24"}
    subnet |= {"host_routes": [], "dns_servers": []}
    annotate(bad, fqdn="name", dhcp_options=json.dumps(data.draw(JUNK)))
    fields = data.draw(st.sampled_from([bad, bad["spec"], bad["metadata"]["annotations"], subnet]))
    fields[data.draw(st.sampled_from(sorted(fields)))] = data.draw(JUNK)

    guests = guests_of({key: bad, key_of(good): good}, {"1": subnet, "2": SUBNET}, "cloud", [])
    made = plan(guests.values(), dict.fromkeys(guests, Tap(7, 1500)), (), SETTINGS, [])

    assert good["spec"]["interfaceName"] in made.servers
