"""The roles in real tokens decide who is a tenant, as the headers of the other tests do."""

import pytest
from keystoneauth1 import exceptions

from networking_calico.tests.rig.openstack.client import Client


def network_api(cloud, role):
    """Of a new user who has just that role, in a project of the user's own."""
    keystone, name = cloud.servers.keystone, f"plain-{role}"
    keystone.add_user(name, f"projects/{keystone.add_project(name)}", role)
    return Client(keystone.login(name, name)).network


def test_a_members_token_is_refused_an_outside_pair_that_a_services_is_allowed(cloud):
    member = network_api(cloud, "member")
    network_id = member.post("networks", network={})["network"]["id"]
    subnet = {"network_id": network_id, "ip_version": 4, "cidr": "172.30.0.0/24"}
    member.post("subnets", subnet=subnet)
    port_id = member.post("ports", port={"network_id": network_id})["port"]["id"]
    outside = {"allowed_address_pairs": [{"ip_address": "198.51.100.7"}]}

    with pytest.raises(exceptions.Forbidden) as refused:
        member.put(f"ports/{port_id}", port=outside)

    assert "none of the subnets" in refused.value.response.text
    service = network_api(cloud, "service")
    assert service.put(f"ports/{port_id}", port=outside)
