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
    router = cloud.router(inside, outside)
    floating = cloud.api.create("floatingip", floating_network_id=outside["id"])
    return cloud.vm_port(inside), router, floating


def await_warning(cloud, *words):
    def is_logged():
        lines = (line for line in cloud.neutron.log().splitlines() if "driver warning for" in line)
        return any(all(word in line for word in words) for line in lines)

    eventually(is_logged)


def test_the_manual_says_which_extensions_each_core_plugin_has(cloud, other_cloud):
    page = (CHECKOUT / "docs/features.rst").read_text().partition("\nFeatures\n")[2]
    parts = page.split("Only with further plugins")
    always, with_further_plugins = (set(re.findall(r"``([-\w]+)``", each)) for each in parts)

    of_calico, of_ml2 = (
        {each["alias"] for each in own.api.list("extension")} for own in (cloud, other_cloud)
    )

    assert "security-group" in of_calico
    assert " ".join(sorted(of_calico - always)) == ""
    assert " ".join(sorted(of_ml2 - of_calico - with_further_plugins)) == ""


@pytest.mark.parametrize("field", ["routes", "enable_snat"])
def test_only_plain_ml2_accepts_a_routers_routes_and_snat(cloud, other_cloud, field):
    def update(own):
        router, outside = own.api.create("router"), own.network(router__external=True)
        gateway = {"network_id": outside["id"], "enable_snat": False}
        change = {"routes": []} if field == "routes" else {"external_gateway_info": gateway}
        return own.api.update("router", router["id"], **change)

    with pytest.raises(ApiError, match="400"):
        update(cloud)
    assert f"'{field}'" in str(update(other_cloud))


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
    api.update("router", router["id"], routes=[{"destination": "192.0.2.0/24", "nexthop": address}])
    gateway = {"network_id": outside, "qos_policy_id": policy["id"]}
    api.update("router", router["id"], external_gateway_info=gateway)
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
        (router["id"], "static routes"),
        (router["id"], "gateway's QoS"),
        (floating["id"], "QoS policy has no effect"),
        (forwarding["id"], "port forwarding"),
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


def first_broken(cloud, port):
    [explained] = cloud.ask("explain", port["id"])["ports"]
    return next(link for link in explained["links"] if not link["ok"])


def test_the_ports_of_a_disabled_network_have_no_endpoints_until_it_is_enabled(cloud):
    port = cloud.vm_port(network := cloud.network())
    cloud.come_up(port)
    cloud.await_status(port, "ACTIVE")

    cloud.api.update("network", network["id"], admin_state_up=False)

    assert cloud.endpoints(port) == {}
    assert cloud.endpoints(cloud.vm_port(network)) == {}
    cloud.felix["host-a"].withdraw(port)
    cloud.await_status(port, "DOWN")
    link = first_broken(cloud, port)
    assert link["summary"] == f"its network {network['id']} is disabled"
    assert link["cure"] == f"openstack network set --enable {network['id']}"
    cloud.api.update("network", network["id"], admin_state_up=True)
    assert list(cloud.endpoints(port)) == ["host-a"]


@pytest.mark.parametrize("kind", ["router", "network"])
def test_a_floating_ip_has_no_nat_while_its_router_or_its_network_is_disabled(either_cloud, kind):
    cloud = either_cloud
    port, router, floating = routed_port(cloud)
    cloud.api.update("floatingip", floating["id"], port_id=port["id"])
    switched = router["id"] if kind == "router" else floating["floating_network_id"]
    [nat] = cloud.endpoint(port)["spec"]["ipNATs"]

    cloud.api.update(kind, switched, admin_state_up=False)

    assert "ipNATs" not in cloud.endpoint(port)["spec"]
    link = first_broken(cloud, port)
    assert f"its {kind} {switched} is disabled" in link["summary"]
    assert link["cure"] == f"openstack {kind} set --enable {switched}"
    cloud.api.update(kind, switched, admin_state_up=True)
    assert cloud.endpoint(port)["spec"]["ipNATs"] == [nat]


def test_a_dns_name_with_a_line_break_is_left_out_with_a_warning(cloud, network):
    port = cloud.vm_port(network, dns_name="web\n")

    [fqdn] = (v for k, v in cloud.endpoint(port)["metadata"]["annotations"].items() if "fqdn" in k)
    assert fqdn.startswith("host-10-")
    await_warning(cloud, port["id"], "its DNS name 'web\\n", "is left out")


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
