"""When an API call returns, etcd is right, and a resync finds nothing to do."""

import concurrent.futures
import json
import uuid

import pytest

from networking_calico.tests.functional.driver.cloud import vm_port_fields
from networking_calico.tests.rig.keys import NETWORK_NAME, POLICIES, SUBNETS


@pytest.fixture(autouse=True)
def _ends_in_sync(cloud):
    yield
    cloud.assert_in_sync()


def labels(cloud, port):
    return cloud.endpoint(port)["metadata"]["labels"]


def test_a_port_is_bound_mirrored_and_removed(cloud, network):
    port = cloud.vm_port(network, dns_name="www")

    assert port["binding:vif_type"] == "tap"
    assert port["binding:vif_details"]["port_filter"] is True
    assert port["binding:vif_details"]["mac_address"] == "fe" + port["mac_address"][2:]
    endpoint = cloud.endpoint(port)
    assert endpoint["spec"]["ipNetworks"] == [f"{port['fixed_ips'][0]['ip_address']}/32"]
    assert labels(cloud, port)["projectcalico.org/openstack-project-name"] == "Web_Shop"
    fqdn = endpoint["metadata"]["annotations"]["openstack.projectcalico.org/fqdn"]
    assert fqdn == port["dns_assignment"][0]["fqdn"] == "www.cloud.example."

    cloud.api.delete("port", port["id"])
    assert cloud.endpoints(port) == {}


@pytest.mark.parametrize(
    "change",
    [
        {"device_id": "", "device_owner": "", "binding__host_id": ""},
        {"device_owner": "network:other"},
        {"device_id": "a/b"},
        {"fixed_ips": []},
    ],
    ids=["detach", "owner", "unnameable", "no address"],
)
def test_the_endpoint_goes_with_its_reason(cloud, network, change):
    port = cloud.vm_port(network)
    assert cloud.endpoints(port)

    cloud.update_port(port, **change)
    assert cloud.endpoints(port) == {}


def test_a_disabled_port_has_no_endpoint_until_it_is_enabled(cloud, network):
    port = cloud.vm_port(network)

    cloud.update_port(port, admin_state_up=False)
    assert cloud.endpoints(port) == {}
    cloud.update_port(port, admin_state_up=True)
    assert list(cloud.endpoints(port)) == ["host-a"]


def test_floating_ips_follow_their_ports(cloud):
    api, inside = cloud.api, cloud.network()
    outside = cloud.network(router__external=True)
    router = api.create("router", external_gateway_info={"network_id": outside["id"]})
    interface = {"subnet_id": inside["subnet"]["id"]}
    api.request("PUT", f"routers/{router['id']}/add_router_interface", interface)
    first, second = cloud.vm_port(inside), cloud.vm_port(inside)

    def external_ips():
        specs = (cloud.endpoint(port)["spec"] for port in (first, second))
        return [[nat["externalIP"] for nat in spec.get("ipNATs", [])] for spec in specs]

    floating = api.create("floatingip", floating_network_id=outside["id"], port_id=first["id"])
    address = floating["floating_ip_address"]
    assert external_ips() == [[address], []]
    api.update("floatingip", floating["id"], port_id=second["id"])
    assert external_ips() == [[], [address]]
    api.delete("floatingip", floating["id"])
    assert external_ips() == [[], []]

    # This event fires inside the transaction that deletes the port.
    api.create("floatingip", floating_network_id=outside["id"], port_id=first["id"])
    api.delete("port", first["id"])
    assert cloud.endpoints(first) == {}


def test_labels_follow_a_renamed_network_and_group(cloud):
    network, group = cloud.network(name="old"), cloud.api.create("security_group", name="old")
    port = cloud.vm_port(network, security_groups=[group["id"]])

    cloud.api.update("network", network["id"], name="new network")
    assert labels(cloud, port)[NETWORK_NAME] == "new_network"
    cloud.api.update("security_group", group["id"], name="new")
    assert labels(cloud, port)[f"sg.projectcalico.org/openstack-{group['id']}"] == "new"
    assert "sg-name.projectcalico.org/openstack-old" not in labels(cloud, port)


def test_subnets_and_their_ports_follow(cloud):
    network = cloud.network()
    subnet, port = network["subnet"], cloud.vm_port(network)
    key = SUBNETS + subnet["id"]
    assert cloud.etcd.get(key)["cidr"] == subnet["cidr"]

    cloud.api.update("subnet", subnet["id"], gateway_ip=None, dns_nameservers=["192.0.2.53"])
    assert cloud.etcd.get(key)["dns_servers"] == ["192.0.2.53"]
    assert "ipv4Gateway" not in cloud.endpoint(port)["spec"]

    modes = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
    cloud.api.create("subnet", network_id=network["id"], ip_version=6, cidr="fd00::/64", **modes)
    assert len(cloud.endpoint(port)["spec"]["ipNetworks"]) == 2

    cloud.api.update("subnet", subnet["id"], enable_dhcp=False)
    assert cloud.etcd.get(key) is None
    cloud.api.delete("port", port["id"])
    cloud.api.delete("network", network["id"])
    assert network["id"] not in str(cloud.etcd.dump(SUBNETS))


def test_every_new_group_has_a_policy_the_default_one_too(cloud):
    project = uuid.uuid4().hex
    cloud.api.create("network", project_id=project)
    [default] = cloud.api.list("security_group", project_id=project)
    assert cloud.policy(default)["spec"]["egress"]

    group = cloud.api.create("security_group", name="web")
    rule = cloud.api.create(
        "security_group_rule", security_group_id=group["id"], direction="ingress", protocol="tcp"
    )
    assert [each["protocol"] for each in cloud.policy(group)["spec"]["ingress"]] == [6]
    cloud.api.delete("security_group_rule", rule["id"])
    assert cloud.policy(group)["spec"]["ingress"] == []
    cloud.api.delete("security_group", group["id"])
    assert cloud.policy(group) is None


def test_a_missing_policy_is_written_before_the_endpoint(cloud, network):
    group = cloud.api.create("security_group", name="made elsewhere")
    cloud.etcd.delete(POLICIES + group["id"])

    port = cloud.vm_port(network, security_groups=[group["id"]])

    revisions = cloud.etcd.revisions("/calico/resources/")
    assert revisions[POLICIES + group["id"]] < revisions[cloud.endpoint_key(port, "host-a")]


def test_a_rule_goes_with_the_group_that_it_names(cloud):
    group, remote = (cloud.api.create("security_group", name=name) for name in ("db", "app"))
    cloud.api.create(
        "security_group_rule",
        security_group_id=group["id"],
        direction="ingress",
        remote_group_id=remote["id"],
    )
    assert cloud.policy(group)["spec"]["ingress"]

    cloud.api.delete("security_group", remote["id"])
    assert cloud.policy(group)["spec"]["ingress"] == []


def test_a_rule_follows_its_address_group_and_admits_nobody_when_it_is_empty(cloud):
    group = cloud.api.create("security_group", name="db")
    addresses = cloud.api.create("address_group", addresses=["192.0.2.0/24"])
    cloud.api.create(
        "security_group_rule",
        security_group_id=group["id"],
        direction="ingress",
        remote_address_group_id=addresses["id"],
    )

    def after(action, *prefixes):
        path = f"address-groups/{addresses['id']}/{action}_addresses"
        cloud.api.request("PUT", path, {"addresses": prefixes})
        return [rule["source"]["nets"] for rule in cloud.policy(group)["spec"]["ingress"]]

    assert after("add", "198.51.100.0/24") == [["192.0.2.0/24", "198.51.100.0/24"]]
    assert after("remove", "192.0.2.0/24", "198.51.100.0/24") == []


def test_qos_reaches_the_ports_that_inherit_it_and_no_others(cloud):
    api, network = cloud.api, cloud.network()
    inherited, own = (api.create("policy", name=name) for name in ("network", "port"))
    rule = api.create("bandwidth_limit_rule", inherited["id"], max_kbps=1000)
    api.create("packet_rate_limit_rule", own["id"], max_kpps=2)
    heir, other = cloud.vm_port(network), cloud.vm_port(network, qos_policy_id=own["id"])

    def controls(port):
        return cloud.endpoint(port)["spec"].get("qosControls", {})

    api.update("network", network["id"], qos_policy_id=inherited["id"])
    assert controls(heir)["egressBandwidth"] == 1_000_000
    api.update("bandwidth_limit_rule", rule["id"], inherited["id"], max_kbps=2000)
    assert controls(heir)["egressBandwidth"] == 2_000_000
    assert controls(other) == {"egressPacketRate": 2000, "egressPacketBurst": 5}
    api.delete("bandwidth_limit_rule", rule["id"], inherited["id"])
    assert controls(heir) == {}


def test_ten_ports_at_once_in_a_new_project_and_a_bulk_create(cloud):
    network, project = cloud.network(shared=True), uuid.uuid4().hex
    with concurrent.futures.ThreadPoolExecutor(10) as pool:
        ports = list(pool.map(lambda _: cloud.vm_port(network, project_id=project), range(10)))
    ports += cloud.api.create_many("port", [vm_port_fields(network) for _ in range(5)])

    assert [list(cloud.endpoints(port)) for port in ports] == [["host-a"]] * 15


def test_extra_dhcp_options_are_an_annotation_on_only_the_ports_that_have_some(cloud, network):
    def annotation():
        annotations = cloud.endpoint(port)["metadata"]["annotations"]
        return annotations.get("openstack.projectcalico.org/dhcp-options")

    options = [
        {"opt_name": "tag:!ipxe,67", "opt_value": 'é "x"'},
        {"opt_name": "dns-server", "opt_value": "[fd00::53]", "ip_version": 6},
    ]
    port = cloud.vm_port(network, extra_dhcp_opts=options)
    cloud.await_no_pending_work()
    assert json.loads(annotation()) == [
        [4, "tag:!ipxe,67", 'é "x"'],
        [6, "dns-server", "[fd00::53]"],
    ]

    cloud.update_port(port, extra_dhcp_opts=[{**each, "opt_value": None} for each in options])
    cloud.await_no_pending_work()
    assert annotation() is None
