"""A small cloud as records, and short ways to translate it."""

import datetime
import json

from networking_calico.model import resources
from networking_calico.model.endpoints import EndpointTranslator
from networking_calico.model.keys import Keyspace
from networking_calico.model.policies import PolicyTranslator
from networking_calico.model.qos import QosOptions
from networking_calico.model.records import Port, Rule, SecurityGroup, Subnet
from networking_calico.model.resources import Stored
from networking_calico.model.subnets import translate_subnet

KEYSPACE = Keyspace()
CREATION = resources.Creation(
    datetime.datetime(2026, 1, 2, 3, 4, 5, 678, tzinfo=datetime.timezone.utc)
)
ABSENT = object()

PORT = Port(
    id="b8d9555f-c9ae-4b3f",
    project_id="shop",
    network_id="net-1",
    network_name="front",
    mac="fa:16:3e:00:00:01",
    device_id="vm-1",
    device_owner="compute:nova",
    host="host-1",
    fixed_ips=(("10.0.0.5", "10.0.0.1"),),
)
SUBNET = Subnet("subnet-1", "net-1", "10.0.0.0/24", "10.0.0.1")


def rule(protocol=None, low=None, high=None, **fields):
    plain = Rule("rule-1", "ingress", "IPv4", protocol, low, high)
    return plain._replace(**fields)


def translate_port(port, *, keyspace=KEYSPACE, qos=None, dns_domain=None, projects=None):
    """Return the port's resources and the problems reported."""
    problems = []
    translate = EndpointTranslator(keyspace, qos or QosOptions(), dns_domain, projects or {})
    return translate(port, problems), problems


def translate_rules(*rules, stateful=True, max_bytes=None):
    """Return the policy of a group with these rules, and the problems reported."""
    problems = []
    group = SecurityGroup("web", stateful, rules)
    [policy] = PolicyTranslator(KEYSPACE, max_bytes)(group, problems)
    return policy, problems


def endpoint_of(port, **context):
    [endpoint], _ = translate_port(port, **context)
    return endpoint


def resource_of(subnet):
    [resource] = translate_subnet(KEYSPACE, subnet, [])
    return resource


def document_of(resource):
    """Return the resource as Felix reads it."""
    return json.loads(resources.encode(resource, CREATION))


def edited(resource, path, value):
    """Return the resource's stored value, with `value` or `ABSENT` at a dotted path."""
    document = parent = document_of(resource)
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        parent = parent[step]
    if value is ABSENT:
        del parent[last]
    else:
        parent[last] = value
    return json.dumps(document).encode()


def stored(*written):
    """Return what a read of etcd gives once these resources are written."""
    return {each.etcd_key.key: Stored(resources.encode(each, CREATION), 7) for each in written}
