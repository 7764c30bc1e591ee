"""Each of Neutron's features works, is refused, or is reported."""

import re

import pytest

from networking_calico.tests import CHECKOUT
from networking_calico.tests.rig.api import ApiError
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import ELECTION_KEY, NETWORK_SETS
from networking_calico.tests.rig.waiting import eventually


def routed_port(cloud):
    """Returns a VM's port, its router, and a floating IP that is not yet associated."""
    inside, outside = cloud.network(), cloud.network(router__external=True)
    router = cloud.api.create("router", external_gateway_info={"network_id": outside["id"]})
    interface = {"subnet_id": inside["subnet"]["id"]}
    cloud.api.request("PUT", f"routers/{router['id']}/add_router_interface", interface)
    floating = cloud.api.create("floatingip", floating_network_id=outside["id"])
    return cloud.vm_port(inside), router, floating


def await_warning(cloud, *words):
    def is_logged():
        lines = (line for line in cloud.neutron.log().splitlines() if "driver warning for" in line)
        return any(all(word in line for word in words) for line in lines)

    eventually(is_logged)


def test_the_manual_places_every_extension_that_neutron_advertises(either_cloud):
    placed = set(re.findall(r"``([-\w]+)``", (CHECKOUT / "docs/features.rst").read_text()))

    advertised = {each["alias"] for each in either_cloud.api.list("extension")}

    assert "security-group" in advertised
    assert " ".join(sorted(advertised - placed)) == ""


def test_a_floating_ip_is_active_just_while_it_is_associated(either_cloud):
    api = either_cloud.api
    port, _, floating = routed_port(either_cloud)

    def associate(port_id):
        return api.update("floatingip", floating["id"], port_id=port_id)["status"]

    assert [floating["status"], associate(port["id"]), associate(None)] == [
        "DOWN",
        "ACTIVE",
        "DOWN",
    ]
    associate(port["id"])
    api.delete("port", port["id"])
    assert api.show("floatingip", floating["id"])["status"] == "DOWN"


def test_a_new_leader_corrects_the_status_that_an_earlier_release_left(either_cloud):
    _, _, floating = routed_port(either_cloud)
    either_cloud.database.execute(
        "UPDATE floatingips SET status = 'ACTIVE' WHERE id = :id", id=floating["id"]
    )

    either_cloud.etcd.delete(ELECTION_KEY)

    eventually(lambda: either_cloud.api.show("floatingip", floating["id"])["status"] == "DOWN")


def test_what_has_no_effect_is_named_by_its_hook_and_by_any_resync(other_cloud):
    cloud, api = other_cloud, other_cloud.api
    port, router, floating = routed_port(cloud)
    policy = api.create("policy", name="slow")
    outside = floating["floating_network_id"]
    forwarding = api.create("floatingip", floating_network_id=outside)
    address = port["fixed_ips"][0]["ip_address"]

    api.update("floatingip", floating["id"], port_id=port["id"], qos_policy_id=policy["id"])
    api.update("network", port["network_id"], admin_state_up=False)
    api.update("router", router["id"], routes=[{"destination": "192.0.2.0/24", "nexthop": address}])
    gateway = {"network_id": outside, "qos_policy_id": policy["id"]}
    api.update("router", router["id"], admin_state_up=False, external_gateway_info=gateway)
    cloud.update_port(port, extra_dhcp_opts=[{"opt_name": "mtu", "opt_value": "1400"}])
    behind = cloud.vm_port({"id": port["network_id"]})
    api.create(
        "port_forwarding",
        forwarding["id"],
        protocol="tcp",
        external_port=80,
        internal_port=80,
        internal_port_id=behind["id"],
        internal_ip_address=behind["fixed_ips"][0]["ip_address"],
    )

    expected = [
        (port["network_id"], "it is disabled"),
        (router["id"], "it is disabled"),
        (router["id"], "static routes"),
        (router["id"], "gateway's QoS"),
        (floating["id"], "QoS policy has no effect"),
        (forwarding["id"], "port forwarding"),
        (port["id"], "DHCP options"),
    ]
    results = [
        cloud.resync("--check", *scope).result for scope in ([], ["--network", port["network_id"]])
    ]
    for object_id, words in expected:
        await_warning(cloud, object_id, words)
        for result in results:
            assert any(
                each["id"] == object_id and words in each["reason"] for each in result["warnings"]
            )


def test_a_floating_ip_on_a_load_balancers_port_is_named_by_its_hook(cloud):
    port, _, floating = routed_port(cloud)
    virtual = cloud.api.create("port", network_id=port["network_id"], device_owner="Octavia")

    cloud.api.update("floatingip", floating["id"], port_id=virtual["id"])

    await_warning(cloud, virtual["id"], floating["floating_ip_address"], "has no effect")


def test_a_port_on_a_vlan_network_does_not_bind_and_the_log_names_the_type_once(other_cloud):
    vlan = {"provider__network_type": "vlan", "provider__physical_network": "physical"}

    port = other_cloud.vm_port(other_cloud.network(provider__segmentation_id=7, **vlan))

    assert port["binding:vif_type"] == "binding_failed"
    assert other_cloud.neutron.log().count(f"{port['id']}: its network's type is vlan") == 1


def test_a_vms_port_on_a_routed_network_is_refused_on_a_host_newer_than_the_segments(other_cloud):
    api = other_cloud.api
    flat = {"provider__network_type": "flat", "provider__physical_network": "rack-1"}
    network = api.create("network", **flat)
    api.create("segment", network_id=network["id"], network_type="flat", physical_network="rack-2")
    for number, segment in enumerate(api.list("segment", network_id=network["id"])):
        cidr = f"172.18.{number}.0/24"
        api.create(
            "subnet", network_id=network["id"], segment_id=segment["id"], ip_version=4, cidr=cidr
        )

    Felix(other_cloud.etcd, "host-new").heartbeat(first=True)
    eventually(lambda: api.list("agent", host="host-new"))

    with pytest.raises(ApiError, match="409"):
        other_cloud.vm_port(network, "host-new")
    assert other_cloud.endpoints(other_cloud.vm_port(network, "host-a"))


def test_the_trunk_plugin_stops_neutron_from_starting(own_neutron):
    neutron = own_neutron(overrides={"DEFAULT": {"service_plugins": "trunk"}})

    assert "IncompatibleTrunkPluginConfiguration" in neutron.failure_to_start()


def test_hooks_keep_a_set_for_just_as_long_as_a_rule_names_its_group(other_cloud):
    cloud, api = other_cloud, other_cloud.api
    addresses = api.create("address_group", addresses=["192.0.2.0/24"])
    key = NETWORK_SETS + addresses["id"]
    first, second = (api.create("security_group", name="db") for _ in range(2))
    assert cloud.etcd.get(key) is None

    rule, _ = (
        api.create(
            "security_group_rule",
            security_group_id=group["id"],
            direction="ingress",
            remote_address_group_id=addresses["id"],
        )
        for group in (first, second)
    )
    policies = cloud.etcd.revisions("/calico/resources/v3/projectcalico.org/networkpolicies/")
    api.request(
        "PUT", f"address-groups/{addresses['id']}/add_addresses", {"addresses": ["198.51.100.0/24"]}
    )
    assert cloud.etcd.get(key)["spec"]["nets"] == ["192.0.2.0/24", "198.51.100.0/24"]
    assert policies.items() <= cloud.etcd.revisions().items()

    api.delete("security_group_rule", rule["id"])
    assert cloud.etcd.get(key)
    api.delete("security_group", second["id"])
    assert cloud.etcd.get(key) is None
    cloud.assert_in_sync()
