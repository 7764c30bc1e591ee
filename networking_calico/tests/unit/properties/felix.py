"""What Felix accepts, and what it then admits, written from Calico's rules."""

import ipaddress
import re

LABEL_VALUE = r"([A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?)?"
SELECTOR = r"has\(sg\.projectcalico\.org/openstack-([-a-z0-9]+)\)"
ICMP = {4: "ICMP", 6: "ICMPv6"}
QOS_RANGES = {
    "Bandwidth": (1000, 10**15),
    "Burst": (1000, 34359738360),
    "Peakrate": (1010, 101 * 10**13),
    "Minburst": (1000, 10**8),
    "PacketRate": (1, 10000),
    "PacketBurst": (1, 10000),
    "MaxConnections": (1, 4294967295),
}


def check(document):
    """Fail unless Felix would keep the resource."""
    _check_no_null(document)
    assert document["apiVersion"] == "projectcalico.org/v3"
    for label, value in document["metadata"].get("labels", {}).items():
        assert re.fullmatch(rf"[-a-z.]+/(?=.){LABEL_VALUE}", label)
        assert re.fullmatch(LABEL_VALUE, value)
    _CHECKS[document["kind"]](document["metadata"]["name"], document["spec"])


def admits(policy, packet):
    return any(_matches(rule, packet) for rule in policy["spec"][packet.direction])


def _matches(rule, packet):
    protocol = rule.get("protocol", packet.protocol)
    icmp = rule.get("icmp", {})
    ports = rule.get("destination", {}).get("ports")
    remote = rule.get("source" if packet.direction == "ingress" else "destination", {})
    local = rule.get("destination" if packet.direction == "ingress" else "source", {})
    assert local.keys() <= {"ports"}
    return (
        rule.get("ipVersion", packet.remote.version) == packet.remote.version
        and {"ICMP": 1, "ICMPv6": 58}.get(protocol, protocol) == packet.protocol
        and icmp.get("type", packet.icmp_type) == packet.icmp_type
        and icmp.get("code", packet.icmp_code) == packet.icmp_code
        and (not ports or any(packet.port in _port_range(each) for each in ports))
        and (not remote.get("nets") or any(packet.remote in _net(each) for each in remote["nets"]))
        and all(group == packet.group for group in re.findall(SELECTOR, remote.get("selector", "")))
    )


def _check_no_null(value):
    assert value is not None
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            _check_no_null(member)


def _check_integer(value, least, most):
    assert type(value) is int
    assert least <= value <= most


def _net(text):
    assert re.fullmatch(r"[0-9a-f.:]+/\d+", text)
    net = ipaddress.ip_network(text)
    # Go reads such an address as IPv4.
    assert getattr(net.network_address, "ipv4_mapped", None) is None
    return net


def _port_range(port):
    low, high = map(int, port.split(":")) if isinstance(port, str) else (port, port)
    _check_integer(low, 1, high)
    _check_integer(high, low, 65535)
    return range(low, high + 1)


def _check_policy(_name, spec):
    assert spec.keys() == {"selector", "ingress", "egress"}
    assert re.fullmatch(SELECTOR, spec["selector"])
    for rule in spec["ingress"] + spec["egress"]:
        assert rule.keys() <= {"action", "ipVersion", "protocol", "icmp", "source", "destination"}
        assert rule["action"] == "Allow"
        if rule.get("protocol") != ICMP[rule["ipVersion"]]:
            assert "icmp" not in rule
            _check_integer(rule.get("protocol", 1), 1, 255)
        if "icmp" in rule:
            assert rule["icmp"].keys() <= {"type", "code"}
            _check_integer(rule["icmp"]["type"], 0, 254)
            _check_integer(rule["icmp"].get("code", 0), 0, 255)
        for side in (rule.get("source", {}), rule.get("destination", {})):
            assert side.keys() <= {"nets", "selector", "ports"}
            assert all(_net(each).version == rule["ipVersion"] for each in side.get("nets", ()))
            assert "selector" not in side or re.fullmatch(SELECTOR, side["selector"])
            assert "ports" not in side or rule["protocol"] in (6, 17, 132)
            assert all(map(_port_range, side.get("ports", ())))


def _check_name(name, *parts):
    assert not {"/", "#"} & set(name)
    found = [part.replace("#", "-") for part in name.replace("--", "#").split("-")]
    assert found == list(parts)
    assert all(part and part == part.strip("-") for part in parts)


def _check_endpoint(name, spec):
    _check_name(name, spec["node"], "openstack", spec["workload"], spec["endpoint"])
    assert re.fullmatch(r"tap[-0-9a-f]{11}", spec["interfaceName"])
    assert re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", spec["mac"])
    own = [_net(each) for each in spec["ipNetworks"]]
    assert {net.num_addresses for net in own} == {1}
    assert len(set(own)) == len(own)
    assert set(spec["allowedIps"]) < set(spec["ipNetworks"])
    for version in (4, 6):
        if gateway := spec.get(f"ipv{version}Gateway"):
            assert ipaddress.ip_address(gateway).version == version
    for nat in spec.get("ipNATs", ()):
        assert ipaddress.ip_network(nat["internalIP"]) in own
        assert ipaddress.ip_address(nat["externalIP"])
    _check_qos(spec.get("qosControls", {}))


def _check_qos(controls):
    for name, value in controls.items():
        direction, suffix = re.fullmatch("(ingress|egress)(.*)", name).groups()
        _check_integer(value, *QOS_RANGES[suffix])
        if suffix == "PacketRate":
            assert f"{direction}PacketBurst" in controls
        if suffix == "Peakrate":
            assert value > controls[f"{direction}Bandwidth"]


def _check_migration(name, spec):
    source, target = (spec[side]["workloadEndpoint"] for side in ("source", "target"))
    device_id = target["workloadID"].partition("/")[2]
    _check_name(name, target["hostname"], "openstack", device_id, target["endpointID"])
    assert {field for field in source if source[field] != target[field]} == {"hostname"}


_CHECKS = {
    "NetworkPolicy": _check_policy,
    "WorkloadEndpoint": _check_endpoint,
    "LiveMigration": _check_migration,
}
