"""What we read from the tables is what Neutron's API says of the same objects."""

import pytest

from networking_calico.db.database import Database
from networking_calico.model.records import Port, QosLimit, Rule, SecurityGroup, Subnet
from networking_calico.sources import objects


@pytest.fixture
def read(cloud):
    def one(reader, shown):
        with Database(cloud.database.engine).snapshot() as snapshot:
            alone, among_all = reader(snapshot, {shown["id"]}), reader(snapshot, None)
        assert alone == {shown["id"]: among_all[shown["id"]]}
        return alone[shown["id"]]

    return one


def test_a_subnet(cloud, read):
    routes = [{"destination": f"fd{number}::/64", "nexthop": "fd01::9"} for number in (30, 20)]
    shown = cloud.api.create(
        "subnet",
        network_id=cloud.api.create("network")["id"],
        ip_version=6,
        cidr="fd01::/64",
        ipv6_ra_mode="dhcpv6-stateful",
        ipv6_address_mode="dhcpv6-stateful",
        host_routes=routes,
        dns_nameservers=["fd01::53", "fd01::2"],
    )
    shown = cloud.api.show("subnet", shown["id"])

    assert read(objects.read_subnets, shown) == Subnet(
        **{field: shown[field] for field in Subnet._fields[:7]},
        host_routes=tuple((each["destination"], each["nexthop"]) for each in shown["host_routes"]),
        dns_servers=tuple(shown["dns_nameservers"]),
    )


def test_a_security_group(cloud, read):
    group = cloud.api.create("security_group", name="records")
    cloud.database.execute("UPDATE securitygroups SET stateful = 0 WHERE id = :id", id=group["id"])
    for rule in (
        {
            "protocol": "tcp",
            "port_range_min": 1,
            "port_range_max": 9,
            "remote_group_id": group["id"],
        },
        {"protocol": "icmp", "port_range_min": 0, "remote_ip_prefix": "192.0.2.0/24"},
    ):
        cloud.api.create(
            "security_group_rule", security_group_id=group["id"], direction="ingress", **rule
        )
    shown = cloud.api.show("security_group", group["id"])

    rules = (Rule(*map(rule.get, Rule._fields)) for rule in shown["security_group_rules"])
    expected = SecurityGroup(shown["id"], shown["stateful"], tuple(sorted(rules)))
    assert read(objects.read_groups, shown) == expected


def test_a_port(cloud, read):
    network, group = cloud.network(name="réseau"), cloud.api.create("security_group", name="wéb")
    policy = cloud.api.create("policy", name="slow")
    cloud.api.create("bandwidth_limit_rule", policy["id"], max_kbps=10, max_burst_kbps=20)
    base = network["subnet"]["cidr"].removesuffix("0/16")
    port = cloud.vm_port(
        network,
        fixed_ips=[{"ip_address": f"{base}9"}, {"ip_address": f"{base}10"}],
        allowed_address_pairs=[{"ip_address": "192.0.2.209"}],
        security_groups=[group["id"]],
        qos_policy_id=policy["id"],
        binding__profile={"migrating_to": "host-b"},
    )
    shown = cloud.api.show("port", port["id"])

    gateway = network["subnet"]["gateway_ip"]
    assert read(objects.read_ports, shown) == Port(
        id=shown["id"],
        project_id=shown["project_id"],
        network_id=shown["network_id"],
        network_name=network["name"],
        mac=shown["mac_address"],
        device_id=shown["device_id"],
        device_owner=shown["device_owner"],
        admin_state_up=shown["admin_state_up"],
        host=shown["binding:host_id"],
        migrating_to=shown["binding:profile"]["migrating_to"],
        port_security=shown["port_security_enabled"],
        fixed_ips=tuple((each["ip_address"], gateway) for each in shown["fixed_ips"]),
        address_pairs=tuple(each["ip_address"] for each in shown["allowed_address_pairs"]),
        groups=((group["id"], group["name"]),),
        qos=(QosLimit("egress", 10, 20),),
    )
    annotations = cloud.endpoints(port)["host-a"]["metadata"]["annotations"]
    assert annotations["openstack.projectcalico.org/fqdn"] == shown["dns_assignment"][0]["fqdn"]
