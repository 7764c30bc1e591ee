import json

from hypothesis import given, settings
from hypothesis import strategies as st

from networking_calico.model import compare, resources
from networking_calico.model.compare import differences
from networking_calico.model.records import QosLimit
from networking_calico.tests.unit.properties import neutron
from networking_calico.tests.unit.samples import (
    CREATION,
    PORT,
    SUBNET,
    document_of,
    resource_of,
    rule,
    translate_port,
    translate_rules,
)

any_resources = st.one_of(
    neutron.ports.map(lambda port: translate_port(port)[0]),
    st.lists(neutron.rules(), max_size=4).map(lambda rules: [translate_rules(*rules)[0]]),
    neutron.subnets.map(lambda subnet: [resource_of(subnet)]),
)
SAMPLES = [
    *translate_port(PORT._replace(migrating_to="host-2", qos=(QosLimit("egress", 1),)))[0],
    translate_rules(rule("tcp", 22, 22, remote_ip_prefix="10.0.0.0/8"), rule("icmp", 8))[0],
    resource_of(SUBNET._replace(host_routes=(("10.1.0.0/16", "10.0.0.2"),))),
]
words = st.text(max_size=4) | st.sampled_from(
    ["ingress", "source", "nets", "ports", "protocol", "mac", "²", "1:", "::/²", "/8", "\ud800"]
)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)


def shuffled(value, random, field=None):
    if isinstance(value, dict):
        names = random.sample(list(value), len(value))
        return {name: shuffled(value[name], random, name) for name in names}
    if isinstance(value, list) and field != "dns_servers":
        return [shuffled(member, random) for member in random.sample(value, len(value))]
    return value


def slots(container):
    """Yield the container and the key of every value in a document."""
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from slots(container[key])


def has_its_digest(resource, value):
    return compare.digest_of_stored(resource.etcd_key.kind, value) == compare.digest_of_resource(
        resource
    )


def assert_reported_and_repaired(resource, value):
    assert not (differences(resource, value) and has_its_digest(resource, value))
    json.dumps(differences(resource, value), allow_nan=False)
    repaired = resources.encode(resource, CREATION, resources.decode(value))
    assert differences(resource, repaired) == []


@given(any_resources, st.randoms(use_true_random=True))
def test_what_we_write_is_no_drift_in_any_order(made, random):
    for resource in made:
        assert differences(resource, resources.encode(resource, CREATION)) == []
        reordered = json.dumps(shuffled(document_of(resource), random), indent=1)
        assert differences(resource, reordered.encode()) == []


@given(any_resources)
def test_what_we_write_has_its_resources_digest(made):
    for resource in made:
        assert has_its_digest(resource, resources.encode(resource, CREATION))


def test_an_endpoints_digest_does_not_depend_on_its_writers_spacing_or_order_of_fields():
    endpoint = SAMPLES[0]
    document = document_of(endpoint)
    for part in (document["metadata"], document["metadata"]["labels"], document["spec"]):
        for name in sorted(part, reverse=True):
            part[name] = part.pop(name)

    assert has_its_digest(endpoint, json.dumps(document, indent=1).encode())


@settings(max_examples=40)
@given(any_json)
def test_any_json_anywhere_in_a_value_can_be_reported_and_repaired(junk):
    for resource in SAMPLES:
        document = document_of(resource)
        for container, key in list(slots(document)):
            original, container[key] = container[key], junk
            assert_reported_and_repaired(resource, json.dumps(document).encode())
            container[key] = original


@given(st.sampled_from(SAMPLES), st.binary() | any_json.map(json.dumps).map(str.encode))
def test_any_bytes_are_drift_that_can_be_reported_and_repaired(resource, value):
    assert differences(resource, value)
    assert_reported_and_repaired(resource, value)
