"""What Neutron's validators accept, and what it means."""

import collections
import ipaddress

from hypothesis import strategies as st
from neutron_lib import constants

from networking_calico.model.records import Port, Project, QosLimit, Rule, Subnet

Packet = collections.namedtuple(
    "Packet", "direction remote group protocol port icmp_type icmp_code"
)

DIRECTIONS = ["ingress", "egress"]
GROUPS = ["group-1", "group-2"]
IPV6_ONLY = {41, 43, 44, 58, 59, 60}
WITH_PORTS = {6, 17, 33, 132, 136}
MAPPED = "::ffff:10.0.0.1/128"

names = st.text(max_size=255) | st.text("aZ9-_. /#\n", max_size=70)
_addresses = {version: st.ip_addresses(v=version) for version in (4, 6)}


def _prefixes(version):
    """Neutron keeps a prefix's host bits."""
    bits = 32 if version == 4 else 128
    lengths = st.sampled_from([0, bits]) | st.integers(0, bits)
    any_prefix = st.builds("{}/{}".format, _addresses[version], lengths)
    return any_prefix | st.just(MAPPED) if version == 6 else any_prefix


def _tuples(elements, max_size=3, min_size=0):
    members = st.lists(elements, min_size=min_size, max_size=max_size, unique=True)
    return members.map(lambda found: tuple(sorted(found, key=str)))


def number_of(protocol, version):
    """0 is any."""
    number = int(constants.IP_PROTOCOL_MAP.get(protocol, 0 if protocol == "any" else protocol or 0))
    return 58 if (number, version) == (1, 6) else number


@st.composite
def rules(draw):
    version = draw(st.sampled_from([4, 6]))
    protocols = st.one_of(
        st.sampled_from(["tcp", "udp", "132", "icmp", "1", "58"]),
        st.sampled_from([None, "any", "0", "dccp", "udplite", "icmp"]),
        st.sampled_from([*constants.IP_PROTOCOL_MAP, *map(str, range(0, 256, 15))]),
    )
    protocol = draw(protocols.filter(lambda it: version == 6 or number_of(it, 4) not in IPV6_ONLY))
    low = high = None
    if number_of(protocol, version) in WITH_PORTS and draw(st.integers(0, 3)):
        low = draw(st.integers(1, 65535))
        high = draw(st.just(low) | st.integers(low, 65535))
    elif number_of(protocol, version) in (1, 58):
        octets = st.sampled_from([0, 255, None]) | st.integers(0, 255)
        low, high = draw(octets), draw(octets)
    remotes = st.one_of(
        st.just({}),
        st.fixed_dictionaries({"remote_ip_prefix": _prefixes(version)}),
        st.fixed_dictionaries({"remote_group_id": st.sampled_from(GROUPS)}),
        st.fixed_dictionaries({"remote_addresses": _tuples(_prefixes(4) | _prefixes(6))}),
    )
    direction = draw(st.sampled_from(DIRECTIONS))
    return Rule("rule-1", direction, f"IPv{version}", protocol, low, high, **draw(remotes))


def remote_networks(rule):
    """None when the rule doesn't restrict the remote's address."""
    texts = [rule.remote_ip_prefix] if rule.remote_ip_prefix else rule.remote_addresses
    return None if texts is None else [ipaddress.ip_network(text, strict=False) for text in texts]


def admits(rule, packet):
    version = packet.remote.version
    protocol, networks = number_of(rule.protocol, version), remote_networks(rule)
    low, high = rule.port_range_min, rule.port_range_max
    if protocol in (1, 58):
        in_range = low in (None, packet.icmp_type) and high in (None, packet.icmp_code)
    else:
        in_range = low is None or low <= packet.port <= high
    return (
        (rule.direction, rule.ethertype) == (packet.direction, f"IPv{version}")
        and protocol in (0, packet.protocol)
        and in_range
        and rule.remote_group_id in (None, packet.group)
        and (networks is None or any(packet.remote in network for network in networks))
    )


def packets_around(rule):
    """Yield packets that meet the rule's criteria, and those that just miss one of them."""
    version = int(rule.ethertype[-1])
    anyone = {4: ipaddress.ip_address("198.51.100.7"), 6: ipaddress.ip_address("2001:db8::7")}
    low, high = rule.port_range_min or 0, rule.port_range_max or 0
    protocol = number_of(rule.protocol, version) or 6
    networks = remote_networks(rule) or []
    inside = [end for network in networks for end in (network[0], network[-1])]
    outside = [
        type(end)((int(end) + step) % 2**end.max_prefixlen) for end in inside for step in (-1, 1)
    ]
    variations = {
        "direction": DIRECTIONS,
        "remote": [*anyone.values(), *outside],
        "group": [None, *GROUPS],
        "protocol": [1, 6, 17, 58, protocol + 1],
        "port": [low - 1, high, high + 1],
        "icmp_type": [low + 1],
        "icmp_code": [high + 1],
    }
    for remote in [anyone[version], *inside]:
        packet = Packet(rule.direction, remote, rule.remote_group_id, protocol, low, low, high)
        for field, values in variations.items():
            yield from (packet._replace(**{field: value}) for value in values)


_IPS = ["10.0.0.5", "10.0.1.5", "2001:db8::5"]
_rates = st.sampled_from([0, 1, 10, 11, 2**31 - 1])
_HOSTS = ["host-1", "Host_2.example"]

projects = st.builds(Project, names, st.sampled_from([None, "default", "odd id"]))
ports = st.builds(
    Port,
    id=st.uuids().map(str),
    project_id=st.just("shop") | names,
    network_id=st.just("net-1"),
    network_name=names,
    mac=st.sampled_from(["fa:16:3e:00:00:01", "FA-16-3E-00-00-01", "fa163e000001", "2:0:0:0:0:1"]),
    device_id=st.text("aZ9é_ \n", min_size=1) | st.uuids().map(str) | names.filter(bool),
    device_owner=st.just("compute:nova"),
    admin_state_up=st.just(True),
    host=st.sampled_from(_HOSTS),
    migrating_to=st.sampled_from(["", "host-3"]) | names.filter(lambda name: name not in _HOSTS),
    other_bindings=st.sampled_from([(), (("host-4", ""),), (("host-4", "host-5"),)]),
    port_security=st.booleans(),
    dns_name=st.sampled_from(["", "web"]),
    dns_domain=st.just(""),
    fixed_ips=_tuples(
        st.sampled_from(list(zip(_IPS, ["10.0.0.1", None, "fe80::1"], strict=True))), min_size=1
    ),
    address_pairs=_tuples(
        st.one_of(
            st.sampled_from([*_IPS, "2001:DB8:0::5/128"]),
            *(each.map(str) for each in _addresses.values()),
            *map(_prefixes, (4, 6)),
        )
    ),
    groups=st.dictionaries(st.sampled_from(GROUPS), names).map(
        lambda named: tuple(sorted(named.items()))
    ),
    floating_ips=_tuples(st.tuples(st.sampled_from(_IPS[:2]), _addresses[4].map(str))),
    qos=st.lists(
        st.builds(QosLimit, st.sampled_from(DIRECTIONS), _rates, _rates, _rates),
        unique_by=lambda limit: limit.direction,
        max_size=2,
    ).map(tuple),
)
subnets = st.builds(
    Subnet,
    id=st.just("subnet-1"),
    network_id=st.just("net-1"),
    cidr=st.just("10.0.0.0/24"),
    gateway_ip=st.sampled_from([None, "10.0.0.1"]),
    enable_dhcp=st.just(True),
    ipv6_ra_mode=st.sampled_from([None, "slaac"]),
    ipv6_address_mode=st.sampled_from([None, "slaac"]),
    host_routes=_tuples(st.tuples(_prefixes(4), st.sampled_from(_IPS))),
    dns_servers=_tuples(st.sampled_from(_IPS)),
)
