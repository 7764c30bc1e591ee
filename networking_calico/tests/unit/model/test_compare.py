import json

import pytest

from networking_calico.model.compare import Difference, differences
from networking_calico.model.records import QosLimit
from networking_calico.tests.unit.samples import (
    ABSENT,
    PORT,
    SUBNET,
    edited,
    endpoint_of,
    resource_of,
    rule,
    translate_port,
    translate_rules,
)

POLICY, _ = translate_rules(
    rule("tcp", 22, 22, remote_addresses=("10.0.0.0/8", "192.0.2.0/24")), rule("icmp", 0), rule()
)
ENDPOINT = endpoint_of(PORT._replace(address_pairs=("10.0.0.9",), qos=(QosLimit("egress", 1),)))
(*_, MIGRATION), _ = translate_port(PORT._replace(migrating_to="host-2"))
DHCP = resource_of(SUBNET._replace(dns_servers=("10.0.0.9", "10.0.0.8")))


def cases(*rows):
    named = (pytest.param(*row, id=f"{row[0].etcd_key.kind.value} {row[1]}") for row in rows)
    return pytest.mark.parametrize(("resource", "path", "value"), list(named))


@cases(
    (POLICY, "spec.ingress", POLICY.spec["ingress"][::-1]),
    (POLICY, "spec.egress", ABSENT),
    (POLICY, "spec.ingress.0.protocol", "6"),
    (POLICY, "spec.ingress.0.protocol", "TCP"),
    (POLICY, "spec.ingress.0.source.nets", ["192.0.2.7/24", "10.1.2.3/8"]),
    (POLICY, "spec.ingress.0.destination.ports", ["22"]),
    (POLICY, "spec.ingress.0.destination.ports", ["22:22"]),
    (POLICY, "spec.ingress.2.source", {}),
    (POLICY, "metadata.labels", {}),
    (POLICY, "metadata.uid", "another"),
    (POLICY, "metadata.creationTimestamp", "2020-01-01T00:00:00Z"),
    (POLICY, "metadata.resourceVersion", "12"),
    (ENDPOINT, "spec.ipNetworks", ["10.0.0.9/32", "10.0.0.5/32"]),
    (ENDPOINT, "spec.ipNATs", []),
    (ENDPOINT, "spec.mac", "FA:16:3E:00:00:01"),
)
def test_another_way_to_say_the_same_is_no_drift(resource, path, value):
    assert differences(resource, edited(resource, path, value)) == []


def assert_drift(resource, path, value):
    [difference] = differences(resource, edited(resource, path, value))
    assert f"{path}.".startswith(f"{difference.field}.")


@cases(
    (POLICY, "kind", "GlobalNetworkPolicy"),
    (POLICY, "apiVersion", ABSENT),
    (POLICY, "metadata.name", "other"),
    (POLICY, "metadata.namespace", ABSENT),
    (POLICY, "spec.selector", "all()"),
    (POLICY, "spec.ingress.2", ABSENT),
    (POLICY, "spec.ingress.0.action", "Deny"),
    (POLICY, "spec.ingress.0.source", ABSENT),
    (POLICY, "spec.ingress.0.source.nets", []),
    (POLICY, "spec.ingress.0.source.nets.0", "10.0.0.0/7"),
    (POLICY, "spec.ingress.0.destination.ports", ["22:23"]),
    (POLICY, "spec.ingress.1.icmp", ABSENT),
    (ENDPOINT, "spec.allowedIps", ABSENT),
    (ENDPOINT, "spec.ipNetworks.0", "10.0.0.5/24"),
    (MIGRATION, "spec.source.workloadEndpoint.hostname", "Host-1"),
    (DHCP, "dns_servers", ["10.0.0.8", "10.0.0.9"]),
    (DHCP, "host_routes", ABSENT),
)
def test_another_meaning_is_drift(resource, path, value):
    assert_drift(resource, path, value)


@cases(
    (POLICY, "spec.order", 1),
    (POLICY, "spec.types", ["Ingress"]),
    (POLICY, "spec.ingress.0.notProtocol", 17),
    (POLICY, "spec.ingress.0.source.notNets", ["10.1.0.0/16"]),
    (POLICY, "spec.ingress.2.destination", {"ports": [80]}),
    (ENDPOINT, "spec.profiles", ["projectcalico-default-allow"]),
    (ENDPOINT, "metadata.labels.extra", ""),
    (ENDPOINT, "metadata.annotations.extra", ""),
    (DHCP, "ipv6_ra_mode", "slaac"),
)
def test_an_extra_field_is_drift(resource, path, value):
    assert_drift(resource, path, value)


@cases(
    (POLICY, "spec", []),
    (POLICY, "spec.egress", {}),
    (POLICY, "spec.ingress.0.ipVersion", "4"),
    (POLICY, "spec.ingress.0.ipVersion", 4.0),
    (POLICY, "spec.ingress.0.protocol", "tcp"),
    (POLICY, "spec.ingress.0.destination.ports", 22),
    (POLICY, "spec.ingress.0.destination.ports", [22.0]),
    (POLICY, "spec.ingress.0.source.nets.0", "10.0.0.0/255.0.0.0"),
    (POLICY, "spec.ingress.1.icmp.type", False),
    (POLICY, "spec.ingress.2.protocol", 0),
    (POLICY, "spec.ingress.2.source", []),
    (POLICY, "metadata.labels", []),
    (POLICY, "metadata.uid", 7),
    (POLICY, "metadata.creationTimestamp", "yesterday"),
    (POLICY, "metadata.creationTimestamp", "2026-13-01T00:00:00Z"),
    (ENDPOINT, "spec.qosControls.egressBandwidth", 1000.0),
    (ENDPOINT, "spec.allowedIps", "10.0.0.9/32"),
    (ENDPOINT, "metadata.labels.ingress", []),
)
def test_a_type_or_a_form_that_felix_refuses_is_drift(resource, path, value):
    assert_drift(resource, path, value)


@cases(
    (POLICY, "spec", None),
    (POLICY, "spec.egress", None),
    (POLICY, "spec.ingress.2.protocol", None),
    (ENDPOINT, "spec.ipv6Gateway", None),
    (ENDPOINT, "metadata.labels", None),
    (DHCP, "host_routes", None),
)
def test_null_is_drift(resource, path, value):
    assert_drift(resource, path, value)


@pytest.mark.parametrize("resource", [POLICY, DHCP], ids=["policy", "subnet"])
@pytest.mark.parametrize("value", [b"", b"{", b"{}", b"[]", b"null", b"\xff"])
def test_junk_is_drift(resource, value):
    assert differences(resource, value)


@pytest.mark.parametrize("number", [b"NaN", b"-Infinity", b"1e999"])
def test_a_number_that_only_python_parses_makes_the_value_junk(number):
    value = edited(POLICY, "status", "?").replace(b'"?"', number)

    assert [difference.field for difference in differences(POLICY, value)] == ["value"]


@pytest.mark.usefixtures("no_garbage_collection")
def test_nesting_of_any_depth_is_drift_that_can_be_printed():
    for depth in range(1, 1100):
        nested = b"[0," * depth + b"0" + b"]" * depth
        value = edited(POLICY, "spec.egress", "?").replace(b'"?"', nested)

        assert json.dumps(differences(POLICY, value), indent=0) != "[]"


def test_a_long_policy_is_not_mistaken_for_a_deep_one():
    policy, _ = translate_rules(*(rule("tcp", n, n) for n in range(1, 200)))

    assert differences(policy, edited(policy, "metadata.uid", "another")) == []


def test_of_an_unordered_list_only_the_odd_members_are_given():
    value = edited(ENDPOINT, "spec.ipNetworks.1", "10.0.0.7/32")

    assert differences(ENDPOINT, value) == [
        Difference("spec.ipNetworks", ["10.0.0.7/32"], ["10.0.0.9/32"])
    ]
