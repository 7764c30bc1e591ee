"""What the API refuses, asked by plain members under Neutron's default policy.

`cloud` has `core_plugin = calico` and our defaults. `other_cloud` is plain ML2 with tenant_ranges.
"""

import ipaddress
import itertools

import pytest

from networking_calico.tests.functional.driver.cloud import Cloud
from networking_calico.tests.functional.driver.races import make_overlapping_subnets_at_once
from networking_calico.tests.rig.api import ApiError
from networking_calico.tests.rig.keys import SUBNETS

DELEGATED = {"subnetpool_id": "prefix_delegation"}
SLAAC = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
_numbers = itertools.count(1)


def refusal(call, *args, **fields):
    with pytest.raises(ApiError) as caught:
        call(*args, **fields)
    return caught.value


def make_subnet(api, cidr=None, network_id=None, **fields):
    version = ipaddress.ip_network(cidr).version if cidr else 4
    fields = {"ip_version": version, **({"cidr": cidr} if cidr else {}), **fields}
    return api.create("subnet", network_id=network_id or api.create("network")["id"], **fields)


def make_pool(api, version=4, **fields):
    """A pool whose prefix no other test uses."""
    number = next(_numbers)
    prefix, length = (f"11.{number}.0.0/16", 24) if version == 4 else (f"fd11:{number}::/48", 64)
    return api.create("subnetpool", name="p", prefixes=[prefix], default_prefixlen=length, **fields)


def pairs(*addresses):
    return {"allowed_address_pairs": [{"ip_address": each} for each in addresses]}


def nth_address(subnet, number):
    return str(ipaddress.ip_network(subnet["cidr"])[number])


class Tenant:
    """A project with one network, and a subnet on it from a shared pool."""

    def __init__(self, cloud, version):
        self.cloud, self.api, self.version = cloud, cloud.api.as_new_project(), version
        self.pool = make_pool(cloud.api, version, shared=True)
        self.network = self.api.create("network")
        self.subnet = self.add_subnet()
        self.outside = "192.0.2.7" if version == 4 else "2001:db8::7"

    def add_subnet(self, **fields):
        fields |= {"ip_version": self.version, "subnetpool_id": self.pool["id"]}
        return make_subnet(self.api, network_id=self.network["id"], **fields)

    def port(self, **fields):
        return self.api.create("port", network_id=self.network["id"], **fields)

    def vm_port(self, **fields):
        """As Nova makes it for this project."""
        return self.cloud.vm_port(self.network, project_id=self.api.project_id, **fields)


@pytest.fixture
def member(either_cloud):
    return either_cloud.api.as_new_project()


@pytest.fixture(params=[4, 6], ids=["ipv4", "ipv6"])
def tenant(request, either_cloud):
    return Tenant(either_cloud, request.param)


@pytest.mark.parametrize(
    ("cidr", "fields"),
    [
        ("192.0.2.0/24", {}),
        ("2001:db8::/64", {}),
        ("2001:db8::/64", DELEGATED),
        ("192.0.2.0/24", DELEGATED),
        ("::/48", {**DELEGATED, "enable_dhcp": False}),
        ("100.0.0.0/8", {}),  # It holds the granted range, and more.
    ],
    ids=str,
)
def test_a_range_that_was_not_granted_is_refused(member, cidr, fields):
    refused = refusal(make_subnet, member, cidr, **fields)

    assert refused.status == 403
    assert "tenant_ranges" in refused.body
    assert "subnet pool that is shared" in refused.body
    assert member.list("subnet", project_id=member.project_id) == []


@pytest.mark.parametrize("cidr", ["100.64.1.0/24", "fd64:0:1::/64"])
def test_a_range_within_tenant_ranges_is_made_for_the_first_to_ask(other_cloud, cidr):
    first, second = (other_cloud.api.as_new_project() for _ in range(2))

    subnet = make_subnet(first, cidr)

    assert other_cloud.etcd.get(SUBNETS + subnet["id"])["cidr"] == cidr
    refused = refusal(make_subnet, second, cidr)
    assert refused.status == 409
    for secret in ("id", "network_id", "project_id"):
        assert subnet[secret] not in refused.body


def test_one_bad_subnet_fails_a_whole_bulk_request(other_cloud):
    api = other_cloud.api.as_new_project()

    def make(*cidrs):
        networks = (api.create("network")["id"] for _ in cidrs)
        items = zip(networks, cidrs, strict=True)
        return api.create_many(
            "subnet", [{"network_id": n, "cidr": c, "ip_version": 4} for n, c in items]
        )

    assert refusal(make, "100.64.2.0/24", "192.0.2.0/24").status == 403
    assert refusal(make, "100.64.2.0/24", "100.64.2.128/25").status == 409
    assert len(make("100.64.2.0/24", "100.64.3.0/24")) == 2


def test_only_a_pool_that_is_shared_with_everyone_grants_its_range(either_cloud, member):
    own, lent = make_pool(member), make_pool(either_cloud.api)
    share = {"object_type": "subnetpool", "action": "access_as_shared"}
    either_cloud.api.create(
        "rbac_policy", object_id=lent["id"], target_tenant=member.project_id, **share
    )

    assert (
        refusal(
            member.create, "rbac_policy", object_id=own["id"], target_tenant="*", **share
        ).status
        == 403
    )
    assert refusal(make_subnet, member, subnetpool_id=own["id"]).status == 403
    assert refusal(make_subnet, member, subnetpool_id=lent["id"]).status == 403
    assert make_subnet(member, subnetpool_id=make_pool(either_cloud.api, shared=True)["id"])


def test_the_project_that_owns_a_shared_pool_can_not_widen_it(either_cloud, member):
    pool = make_pool(either_cloud.api, shared=True, project_id=member.project_id)
    office = ["192.0.2.0/24"]

    updated = refusal(member.update, "subnetpool", pool["id"], prefixes=pool["prefixes"] + office)
    added = refusal(
        member.request, "PUT", f"subnetpools/{pool['id']}/add_prefixes", {"prefixes": office}
    )

    for refused in (updated, added):
        assert refused.status == 403
        assert "Ask an administrator" in refused.body
    assert member.show("subnetpool", pool["id"])["prefixes"] == pool["prefixes"]
    assert either_cloud.api.update("subnetpool", pool["id"], name="renamed")
    assert member.update("subnetpool", make_pool(member)["id"], name="renamed")


def test_a_range_in_a_shared_pool_must_come_from_that_pool(other_cloud):
    api = other_cloud.api.as_new_project()
    pool = other_cloud.api.create("subnetpool", name="p", prefixes=["100.65.0.0/16"], shared=True)

    refused = refusal(make_subnet, api, "100.65.0.0/24")

    assert refused.status == 409
    assert pool["id"] in refused.body
    assert make_subnet(api, "100.65.0.0/24", subnetpool_id=pool["id"])


def test_an_administrator_may_have_any_range_but_one_that_overlaps(either_cloud):
    api = either_cloud.api
    make_subnet(api, "198.18.0.0/16", gateway_ip="203.0.113.1")

    for cidr in ("198.18.0.0/16", "198.18.7.0/24", "198.18.0.0/15"):
        assert refusal(make_subnet, api, cidr).status == 409


def test_of_ten_overlapping_subnets_made_at_once_one_is_made(either_cloud):
    assert make_overlapping_subnets_at_once(either_cloud.api, "198.20.0.0") == [201] + [409] * 9


def test_a_network_that_calico_can_not_bind_is_not_judged(other_cloud):
    api = other_cloud.api.as_new_project()
    vlan = {"provider__network_type": "vlan", "provider__physical_network": "physical"}
    for number in (100, 101):
        network = other_cloud.api.create(
            "network", project_id=api.project_id, provider__segmentation_id=number, **vlan
        )
        make_subnet(api, "198.21.0.0/24", network["id"])
        api.create("port", network_id=network["id"], **pairs("192.0.2.7"))

    assert make_subnet(other_cloud.api, "198.21.0.0/24")


def test_two_projects_can_have_ha_routers(other_cloud):
    for project in (other_cloud.api.as_new_project() for _ in range(2)):
        other_cloud.api.create("router", project_id=project.project_id, ha=True)

    assert len(other_cloud.api.list("subnet", cidr="169.254.192.0/18")) == 2


def test_the_placeholder_for_prefix_delegation_is_accepted_and_never_mirrored(either_cloud):
    for tenant in (Tenant(either_cloud, 4) for _ in range(2)):
        fields = {"ip_version": 6, "gateway_ip": "2001:db8::1", **DELEGATED, **SLAAC}
        waiting = make_subnet(tenant.api, network_id=tenant.network["id"], **fields)
        port = tenant.vm_port(mac_address="fa:16:3e:00:00:01")

        assert len(port["fixed_ips"]) == 2
        spec = either_cloud.endpoint(port)["spec"]
        assert len(spec["ipNetworks"]) == 1
        assert "ipv6Gateway" not in spec
        assert either_cloud.etcd.get(SUBNETS + waiting["id"]) is None
        assert refusal(tenant.port, **pairs("::1")).status == 403
    assert f"of port {port['id']}, is left out" not in either_cloud.neutron.log()


def test_a_gateway_outside_the_subnet_is_refused(tenant):
    def set_gateway(address):
        return tenant.api.update("subnet", tenant.subnet["id"], gateway_ip=address)

    next_block = str(ipaddress.ip_network(tenant.subnet["cidr"]).broadcast_address + 1)
    cidr = f"{next_block}/{tenant.pool['default_prefixlen']}"

    assert refusal(tenant.add_subnet, cidr=cidr, gateway_ip=tenant.outside).status == 403
    refused = refusal(set_gateway, tenant.outside)
    assert refused.status == 403
    assert "Choose an address in the subnet" in refused.body
    assert set_gateway(None)
    if tenant.version == 6:
        assert set_gateway("fe80::1")
    else:
        assert refusal(set_gateway, "169.254.169.254").status == 403


def test_a_pair_outside_the_networks_subnets_is_refused(tenant):
    elsewhere = Tenant(tenant.cloud, tenant.version).vm_port()["fixed_ips"][0]["ip_address"]
    port = tenant.vm_port()
    full_length = 32 if tenant.version == 4 else 128

    for address in (tenant.outside, f"{tenant.outside}/{full_length}", elsewhere):
        bulk = [{"network_id": tenant.network["id"], **each} for each in ({}, pairs(address))]
        for refused in (
            refusal(tenant.port, **pairs(address)),
            refusal(tenant.api.create_many, "port", bulk),
            refusal(tenant.api.update, "port", port["id"], **pairs(address)),
        ):
            assert refused.status == 403
            assert "none of the subnets" in refused.body
    assert [each["id"] for each in tenant.api.list("port")] == [port["id"]]


@pytest.mark.parametrize(
    "spelling",
    [
        "192.0.2.7/255.255.255.255",
        "192.0.2.7/032",
        "192.0.02.7",
        " 192.0.2.7",
        "::ffff:192.0.2.7",
        "3221225991",
        "2001:DB8::7",
    ],
)
def test_no_spelling_gets_an_outside_address_into_an_endpoint(cloud, spelling):
    tenant = Tenant(cloud, 4)
    port = tenant.vm_port()

    try:
        tenant.api.update("port", port["id"], **pairs(spelling))
    except ApiError as error:
        status = error.status
    else:
        status = 200

    assert status in (200, 400, 403)
    assert cloud.endpoint(port)["spec"]["allowedIps"] == []


def test_a_pair_of_another_projects_port_on_the_same_network_is_refused(tenant):
    guest = tenant.cloud.vm_port(tenant.network, project_id=tenant.api.as_new_project().project_id)

    refused = refusal(tenant.port, **pairs(guest["fixed_ips"][0]["ip_address"]))

    assert refused.status == 403
    assert guest["id"] not in refused.body
    assert guest["project_id"] not in refused.body


def test_a_pair_of_another_projects_floating_ip_is_refused(either_cloud):
    tenant = Tenant(either_cloud, 4)
    either_cloud.api.update("network", tenant.network["id"], router__external=True)
    theirs, own = (
        api.create("floatingip", floating_network_id=tenant.network["id"])["floating_ip_address"]
        for api in (tenant.api.as_new_project(), tenant.api)
    )

    assert refusal(tenant.port, **pairs(theirs)).status == 403
    assert tenant.port(**pairs(own))


def test_a_virtual_address_and_a_wide_pair_are_accepted(tenant):
    virtual, free = tenant.port()["fixed_ips"][0]["ip_address"], nth_address(tenant.subnet, 1)
    ports = [tenant.vm_port(), tenant.vm_port()]

    for port in ports:
        tenant.api.update("port", port["id"], **pairs(virtual, free, "10.244.0.0/16"))

    for port in ports:
        mirrored = tenant.cloud.endpoint(port)["spec"]["allowedIps"]
        assert {each.partition("/")[0] for each in mirrored} == {virtual, free}
    assert "'10.244.0.0/16' is left out" in tenant.cloud.resync("--port", port["id"]).stdout


def test_a_service_may_pair_its_port_with_a_users_virtual_address(either_cloud):
    user = Tenant(either_cloud, 4)
    virtual = user.port(device_owner="Octavia")["fixed_ips"][0]["ip_address"]
    # Before Neutron 26, the default policy gives the service role no right to set address pairs.
    roles = "service" if either_cloud.neutron.release >= 26 else "admin,service"
    octavia = either_cloud.api.as_new_project(roles)
    amphora = either_cloud.vm_port(user.network, project_id=octavia.project_id)

    octavia.update("port", amphora["id"], **pairs(virtual))

    assert either_cloud.endpoint(amphora)["spec"]["allowedIps"] == [f"{virtual}/32"]


def test_a_subnet_can_not_be_deleted_while_a_pair_is_in_it(tenant):
    port = tenant.vm_port()
    second = tenant.add_subnet()
    tenant.api.update("port", port["id"], **pairs(nth_address(second, 9)))

    refused = refusal(tenant.api.delete, "subnet", second["id"])

    assert refused.status == 409
    assert nth_address(second, 9) in refused.body
    tenant.api.update("port", port["id"], **pairs())
    tenant.api.delete("subnet", second["id"])


def test_what_a_tenant_could_not_make_today_stays_editable(either_cloud, member):
    admin, owner = either_cloud.api, {"project_id": member.project_id}
    network = member.create("network")
    subnet = make_subnet(admin, "198.22.0.0/24", network["id"], gateway_ip="198.23.0.1", **owner)
    port = either_cloud.vm_port(network, **owner, **pairs("198.23.0.2"))

    assert member.update("subnet", subnet["id"], name="renamed", gateway_ip="198.23.0.1")
    assert member.update("port", port["id"], name="renamed")
    assert member.update("port", port["id"], **pairs("198.23.0.2/32", "198.22.0.200"))
    assert refusal(member.update, "port", port["id"], **pairs("198.23.0.3")).status == 403


def test_a_group_can_not_be_made_stateless_and_an_older_one_is_reported(either_cloud, member):
    group = member.create("security_group", name="web")

    for refused in (
        refusal(member.create, "security_group", name="web", stateful=False),
        refusal(member.update, "security_group", group["id"], stateful=False),
        refusal(either_cloud.api.create, "security_group", name="web", stateful=False),
    ):
        assert refused.status == 409
        assert "Leave stateful true" in refused.body

    either_cloud.database.execute(
        "UPDATE securitygroups SET stateful = 0 WHERE id = :id", id=group["id"]
    )
    assert member.update("security_group", group["id"], name="renamed")["stateful"] is False
    assert "enforced as stateful" in either_cloud.resync("--security-group", group["id"]).stdout
    assert member.update("security_group", group["id"], stateful=True)


def test_the_two_options_allow_any_subnet_again(own_neutron, etcd, database):
    options = {"tenant_ranges": "0.0.0.0/0, ::/0", "refuse_overlapping_subnets": False}
    neutron = own_neutron(overrides={"calico": options})
    neutron.api_server.start()
    admin = Cloud(neutron, etcd, database).api
    [pooled] = make_pool(admin, shared=True)["prefixes"]

    for cidr in ("192.168.1.0/24", "2001:db8::/64", pooled):
        for project in (admin.as_new_project() for _ in range(2)):
            assert make_subnet(project, cidr)["cidr"] == cidr
