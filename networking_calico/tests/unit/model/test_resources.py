"""The stored forms: the envelope, and a subnet's plain text."""

import datetime
import json
import uuid

import pytest

from networking_calico.model import resources
from networking_calico.model.subnets import translate_subnet
from networking_calico.tests.unit.samples import (
    CREATION,
    KEYSPACE,
    PORT,
    SUBNET,
    document_of,
    endpoint_of,
    resource_of,
    translate_rules,
)


def metadata_after_replacing(metadata):
    value = resources.encode(endpoint_of(PORT), CREATION, {"metadata": metadata})
    return json.loads(value)["metadata"]


def test_no_two_resources_get_the_same_uid_even_at_the_same_time():
    now = datetime.datetime.now(datetime.timezone.utc)
    creations = [resources.Creation(now), resources.Creation(now)] * 2

    assert len({each.new_uid() for each in creations}) == 4


def test_a_new_resource_has_an_identity_and_no_empty_maps():
    policy, _ = translate_rules()

    document = document_of(policy)

    assert uuid.UUID(document["metadata"].pop("uid")).version == 4
    assert document == {
        "kind": "NetworkPolicy",
        "apiVersion": "projectcalico.org/v3",
        "metadata": {
            "name": "ossg.default.web",
            "namespace": "openstack",
            "creationTimestamp": "2026-01-02T03:04:05Z",
        },
        "spec": policy.spec,
    }


def test_a_label_with_an_empty_value_is_written():
    document = document_of(endpoint_of(PORT._replace(network_name="")))

    assert document["metadata"]["labels"]["projectcalico.org/openstack-network-name"] == ""


@pytest.mark.parametrize("created", ["2020-02-29T23:59:59Z", "2020-01-01T00:00:00.5+05:30"])
def test_an_update_keeps_the_identity_and_replaces_the_labels(created):
    old = {"uid": "old-uid", "creationTimestamp": created, "labels": {"stale": "yes"}}

    new = metadata_after_replacing(old)

    assert (new["uid"], new["creationTimestamp"]) == ("old-uid", created)
    assert new["labels"] == endpoint_of(PORT).labels


@pytest.mark.parametrize(
    "metadata",
    [
        [],
        {"uid": 7, "creationTimestamp": 7},
        {"uid": "", "creationTimestamp": "yesterday"},
        {"creationTimestamp": "2021-02-29T00:00:00Z"},
        {"creationTimestamp": "2020-01-01T00:00:00+99:00"},
    ],
    ids=str,
)
def test_an_update_replaces_an_identity_that_felix_could_not_parse(metadata):
    new = metadata_after_replacing(metadata)

    assert uuid.UUID(new["uid"])
    assert new["creationTimestamp"] == "2026-01-02T03:04:05Z"


def test_a_plain_subnet_has_exactly_this_text():
    assert resources.encode(resource_of(SUBNET._replace(gateway_ip=None)), CREATION) == (
        b'{"network_id": "net-1", "cidr": "10.0.0.0/24", "host_routes": [], "gateway_ip": null}'
    )


def test_a_subnet_with_every_field_has_exactly_this_text():
    subnet = SUBNET._replace(
        cidr="fd00::/64",
        gateway_ip="fd00::1",
        host_routes=(("fd01::/64", "fd00::2"),),
        dns_servers=("fd00::9", "fd00::8"),
        ipv6_ra_mode="slaac",
        ipv6_address_mode="dhcpv6-stateless",
    )

    assert resources.encode(resource_of(subnet), CREATION) == (
        b'{"network_id": "net-1", "cidr": "fd00::/64", '
        b'"host_routes": [{"destination": "fd01::/64", "nexthop": "fd00::2"}], '
        b'"gateway_ip": "fd00::1", "dns_servers": ["fd00::9", "fd00::8"], '
        b'"ipv6_ra_mode": "slaac", "ipv6_address_mode": "dhcpv6-stateless"}'
    )


@pytest.mark.parametrize("mode", ["ipv6_ra_mode", "ipv6_address_mode"])
def test_one_ipv6_mode_without_the_other_is_left_out(mode):
    assert resource_of(SUBNET._replace(**{mode: "slaac"})) == resource_of(SUBNET)


@pytest.mark.parametrize(
    ("change", "reported"), [({"enable_dhcp": False}, 0), ({"network_id": None}, 1)], ids=str
)
def test_a_subnet_that_the_dhcp_agent_must_not_see_has_no_key(change, reported):
    problems = []

    assert translate_subnet(KEYSPACE, SUBNET._replace(**change), problems) == []
    assert len(problems) == reported
