"""An address that two ports have goes to its owner, and follows each change with no resync."""

import json

import pytest

from networking_calico.tests.functional.driver.twins import Twins
from networking_calico.tests.rig.command import calico_neutron
from networking_calico.tests.rig.waiting import eventually


def addresses(cloud, port):
    endpoints = cloud.endpoints(port).values()
    return {each.partition("/")[0] for own in endpoints for each in own["spec"]["ipNetworks"]}


def fixed_ip(port):
    return port["fixed_ips"][0]["ip_address"]


def project_network(cloud, **fields):
    return cloud.network(project_id=cloud.api.as_new_project().project_id, **fields)


def vm_port(cloud, network, **fields):
    return cloud.vm_port(network, project_id=network["project_id"], **fields)


class Clash:
    """A VM of each of two projects at `address`, as an earlier release allowed."""

    def __init__(self, cloud):
        twins = Twins(cloud)
        self.address = twins.address(50)
        self.newer, self.older = twins.boot(twins.newer, 50), twins.boot(twins.older, 51)
        twins.renumber(self.older, 50)
        # This gets the port a hook, which has to take the address from the other.
        cloud.update_port(self.older, device_id="renumbered")


def test_a_pair_of_another_projects_fixed_ip_leaves_its_endpoint(either_cloud):
    cloud = either_cloud
    victim, network = vm_port(cloud, project_network(cloud)), project_network(cloud)

    thief = vm_port(cloud, network, allowed_address_pairs=[{"ip_address": fixed_ip(victim)}])

    assert addresses(cloud, thief) == {fixed_ip(thief)}
    assert addresses(cloud, victim) == {fixed_ip(victim)}
    words = ("driver warning for", fixed_ip(victim), victim["id"], thief["id"])
    eventually(
        lambda: any(all(w in line for w in words) for line in cloud.neutron.log().splitlines())
    )
    assert cloud.update_port(thief, name="renamed")["name"] == "renamed"
    cloud.assert_in_sync()


def test_an_address_that_is_allocated_after_a_pair_names_it_goes_to_its_port(cloud):
    network = project_network(cloud)
    address = network["subnet"]["cidr"].replace("0/16", "77")
    early = vm_port(cloud, network, allowed_address_pairs=[{"ip_address": f"{address}/32"}])
    assert address in addresses(cloud, early)

    owner = cloud.vm_port(network, fixed_ips=[{"ip_address": address}])

    assert addresses(cloud, owner) == {address}
    assert address not in addresses(cloud, early)
    cloud.update_port(owner, fixed_ips=[{"ip_address": f"{address[:-1]}8"}])
    assert address in addresses(cloud, early)


def test_a_floating_ip_takes_its_address_from_a_pair_while_it_is_associated(cloud):
    inside, outside = cloud.network(), cloud.network(router__external=True)
    router = cloud.api.create("router", external_gateway_info={"network_id": outside["id"]})
    cloud.api.request(
        "PUT", f"routers/{router['id']}/add_router_interface", {"subnet_id": inside["subnet"]["id"]}
    )
    floating = cloud.api.create("floatingip", floating_network_id=outside["id"])
    address, owner = floating["floating_ip_address"], cloud.vm_port(inside)
    thief = vm_port(cloud, project_network(cloud), allowed_address_pairs=[{"ip_address": address}])

    for release in (
        lambda: cloud.api.update("floatingip", floating["id"], port_id=None),
        lambda: cloud.api.delete("floatingip", floating["id"]),
    ):
        cloud.api.update("floatingip", floating["id"], port_id=owner["id"])
        assert address not in addresses(cloud, thief)
        release()
        assert address in addresses(cloud, thief)


def test_of_two_fixed_ips_the_older_subnets_keeps_it_and_explain_tells_the_other(either_cloud):
    cloud, clash = either_cloud, Clash(either_cloud)

    assert addresses(cloud, clash.older) == {clash.address}
    assert cloud.endpoints(clash.newer) == {}
    outcome = calico_neutron(
        "explain", clash.newer["id"], "--format", "json", "--config-file", cloud.neutron.conf_path
    )
    [explained] = json.loads(outcome.stdout)["ports"]
    assert explained["first_broken"] == "port"
    for words in (clash.address, clash.older["id"], "that subnet is older"):
        assert words in explained["links"][0]["summary"]
    cloud.assert_in_sync()


GOINGS = {
    "deleted": lambda cloud, port: cloud.api.delete("port", port["id"]),
    "disabled": lambda cloud, port: cloud.update_port(port, admin_state_up=False),
    "detached": lambda cloud, port: cloud.update_port(port, device_id="", device_owner=""),
    "unbound": lambda cloud, port: cloud.update_port(port, binding__host_id=""),
    "readdressed": lambda cloud, port: cloud.update_port(port, fixed_ips=[]),
    "unnameable": lambda cloud, port: cloud.update_port(port, device_id="a/b"),
}


@pytest.mark.parametrize("going", GOINGS)
def test_the_other_vm_gets_the_address_when_the_first_goes(cloud, going):
    clash = Clash(cloud)

    GOINGS[going](cloud, clash.older)

    assert addresses(cloud, clash.newer) == {clash.address}
    assert cloud.endpoints(clash.older) == {}


def test_it_gets_the_address_though_the_first_went_in_an_outage(cloud):
    clash = Clash(cloud)

    cloud.etcd.stop()
    cloud.api.delete("port", clash.older["id"])
    cloud.etcd.start()

    eventually(lambda: addresses(cloud, clash.newer) == {clash.address})
    cloud.await_no_pending_work()


def test_a_network_that_an_administrator_shares_comes_first(cloud):
    clash = Clash(cloud)

    cloud.api.update("network", clash.newer["network_id"], shared=True)

    assert addresses(cloud, clash.newer) == {clash.address}
    assert cloud.endpoints(clash.older) == {}
    cloud.api.update("network", clash.newer["network_id"], shared=False)
    assert addresses(cloud, clash.older) == {clash.address}


def test_a_port_on_a_network_that_calico_can_not_bind_takes_nothing(other_cloud):
    cloud = other_cloud
    vlan = {"provider__network_type": "vlan", "provider__physical_network": "physical"}
    ports = []
    for fields in ({"provider__segmentation_id": 200, **vlan}, {}):
        network = cloud.api.create("network", **fields)
        cloud.api.create("subnet", network_id=network["id"], ip_version=4, cidr="198.30.0.0/24")
        ports.append(cloud.vm_port(network, fixed_ips=[{"ip_address": "198.30.0.9"}]))

    assert [addresses(cloud, port) for port in ports] == [set(), {"198.30.0.9"}]


def test_a_migrations_two_endpoints_are_no_clash(cloud, network):
    port = cloud.vm_port(network)

    cloud.update_port(port, binding__profile={"migrating_to": "host-b"})

    both = [each["spec"]["ipNetworks"] for each in cloud.endpoints(port).values()]
    assert both == [[f"{fixed_ip(port)}/32"]] * 2
