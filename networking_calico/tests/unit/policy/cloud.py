"""Stored resources, as plain data. Ports a and b are open to everything, and on two hosts."""

from networking_calico.model import protocols
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import follow
from networking_calico.policy.rules import packet_of
from networking_calico.tests.rig.keys import V3

A, B, OUTSIDE = "10.0.0.2", "10.0.0.3", "192.0.2.1"
ALLOW, DENY, PASS, LOG = ({"action": each} for each in ("Allow", "Deny", "Pass", "Log"))


def resource(path, labels=None, **spec):
    return {f"{V3}/{path}": {"metadata": {"labels": labels or {}}, "spec": spec}}


def endpoint(port, address, host, namespace="openstack", labels=None, **spec):
    labels = {"projectcalico.org/namespace": namespace, "port": port, **(labels or {})}
    spec = {"ipNetworks": [f"{address}/32"], "profiles": ["projectcalico-default-allow"], **spec}
    return resource(f"workloadendpoints/{namespace}/{host}-openstack-vm-{port}", labels, **spec)


def policy(name, *egress, **spec):
    """For the egress of port a. A name with a slash makes a NetworkPolicy."""
    kind = "networkpolicies" if "/" in name else "globalnetworkpolicies"
    spec = {"selector": "port == 'a'", "types": ["Egress"], "egress": list(egress), **spec}
    return resource(f"{kind}/{name}", **spec)


def datastore_of(*resources):
    documents = endpoint("a", A, "one") | endpoint("b", B, "two")
    for each in resources:
        documents |= each
    return Datastore(documents)


def send(*resources, source=A, to=B, protocol="tcp", port=80):
    packet = packet_of(source, to, protocols.NUMBERS[protocol], port)
    return follow(datastore_of(*resources), packet)
