"""Where subnets overlap from before, no request takes an address from a running VM."""

import pytest

from networking_calico.tests.functional.driver.twins import Twins
from networking_calico.tests.rig.api import refusal


def fixed_ip(port):
    return port["fixed_ips"][0]["ip_address"]


def routed(cloud, port):
    endpoints = cloud.endpoints(port).values()
    return {each.partition("/")[0] for own in endpoints for each in own["spec"]["ipNetworks"]}


def test_an_address_of_another_network_gets_409_if_it_is_asked_for(either_cloud):
    api, twins = either_cloud.api, Twins(either_cloud)
    victim, own = twins.boot(twins.newer, 50), twins.boot(twins.older, 60)
    wanted = twins.vm_fields(twins.older, 50)

    for refused in (
        refusal(api.create, "port", **wanted),
        refusal(api.create_many, "port", [twins.vm_fields(twins.older), wanted]),
        refusal(api.update, "port", own["id"], fixed_ips=wanted["fixed_ips"]),
    ):
        assert refused.status == 409
        assert refused.message.startswith(f"{twins.address(50)} is in use on another network. ")
    assert routed(either_cloud, victim) == {twins.address(50)}
    assert routed(either_cloud, own) == {twins.address(60)}


def test_neutron_chooses_only_addresses_that_are_free_on_every_network(cloud):
    twins = Twins(cloud, length=28)  # 13 addresses
    victims = cloud.api.create_many("port", [twins.vm_fields(twins.newer) for _ in range(8)])

    booted = cloud.api.create_many("port", [twins.vm_fields(twins.older) for _ in range(3)])
    booted += [twins.boot(twins.older) for _ in range(2)]

    assert len(set(map(fixed_ip, victims + booted))) == 13
    for port in victims + booted:
        assert routed(cloud, port) == {fixed_ip(port)}
    refused = refusal(twins.boot, twins.older)
    assert refused.status == 409
    assert "No more IP addresses" in refused.message


def test_a_floating_ip_and_a_fixed_ip_keep_clear_of_each_other(cloud):
    twins = Twins(cloud, length=29, router__external=True)  # .2 to .6
    for number in (2, 3, 4, 5):
        twins.boot(twins.newer, number)
    outside = {"floating_network_id": twins.older["id"]}

    asked = refusal(cloud.api.create, "floatingip", floating_ip_address=twins.address(2), **outside)
    chosen = cloud.api.create("floatingip", **outside)

    assert asked.status == 409
    assert chosen["floating_ip_address"] == twins.address(6)
    assert refusal(twins.boot, twins.newer, 6).status == 409


def test_both_projects_can_have_a_router_at_their_gateway(cloud):
    twins, outside = Twins(cloud), cloud.network(router__external=True)

    routers = [cloud.router(each, outside) for each in (twins.older, twins.newer)]

    for router in routers:
        [interface] = cloud.api.list(
            "port", device_id=router["id"], device_owner="network:router_interface"
        )
        assert fixed_ip(interface) == twins.address(1)


WAKINGS = {
    "bound": ({"binding__host_id": ""}, {"binding__host_id": "host-a"}),
    "enabled": ({"admin_state_up": False}, {"admin_state_up": True}),
    "attached": ({"device_id": ""}, {"device_id": "vm"}),
    "owned": ({"device_owner": ""}, {"device_owner": "compute:nova"}),
}


@pytest.mark.parametrize("waking", WAKINGS)
def test_an_older_idle_port_can_not_wake_while_that_would_cut_a_vm_off(cloud, waking):
    twins, (idle, awake) = Twins(cloud), WAKINGS[waking]
    victim, sleeper = twins.boot(twins.newer, 50), twins.boot(twins.older, 51, **idle)
    twins.renumber(sleeper, 50)

    refused = refusal(cloud.update_port, sleeper, **awake)

    assert refused.status == 409
    assert f"{twins.address(50)} is in use by another VM" in refused.message
    assert victim["id"] not in refused.body
    assert routed(cloud, victim) == {twins.address(50)}
    cloud.api.delete("port", victim["id"])
    assert routed(cloud, cloud.update_port(sleeper, **awake)) == {twins.address(50)}


def test_nor_can_its_network_be_enabled(cloud):
    twins = Twins(cloud)
    victim, sleeper = twins.boot(twins.newer, 50), twins.boot(twins.older, 51)
    cloud.api.update("network", twins.older["id"], admin_state_up=False)
    twins.renumber(sleeper, 50)

    assert (
        refusal(cloud.api.update, "network", twins.older["id"], admin_state_up=True).status == 409
    )
    assert routed(cloud, victim) == {twins.address(50)}


def test_nor_can_an_older_floating_ip_be_associated(cloud):
    twins, inside = Twins(cloud, router__external=True), cloud.network()
    floating = cloud.api.create(
        "floatingip", floating_network_id=twins.older["id"], floating_ip_address=twins.address(50)
    )
    cloud.router(inside, twins.older)
    victim = twins.boot(twins.newer)
    twins.renumber(victim, 50)

    port_id = cloud.vm_port(inside)["id"]
    assert refusal(cloud.api.update, "floatingip", floating["id"], port_id=port_id).status == 409
    cloud.api.delete("port", victim["id"])


def test_a_vm_that_has_already_won_can_still_migrate(cloud):
    twins = Twins(cloud)
    loser, winner = twins.boot(twins.newer, 50), twins.boot(twins.older, 51)
    twins.renumber(winner, 50)

    cloud.update_port(winner, binding__host_id="host-b")

    assert routed(cloud, winner) == {twins.address(50)}
    assert routed(cloud, loser) == set()


def test_neither_a_pair_nor_a_gateway_takes_an_address(cloud):
    twins = Twins(cloud)
    pair = {"allowed_address_pairs": [{"ip_address": twins.address(70)}]}
    victim, own = twins.boot(twins.newer, 50, **pair), twins.boot(twins.older, 60)
    member = cloud.api.as_project(twins.older["project_id"])
    pools = [{"start": twins.address(60), "end": twins.address(99)}]
    moved = {"gateway_ip": twins.address(50), "allocation_pools": pools}

    assert refusal(member.update, "port", own["id"], **pair).status == 409
    assert refusal(member.update, "subnet", twins.older["subnet"]["id"], **moved).status == 409
    assert routed(cloud, victim) == {twins.address(50), twins.address(70)}
