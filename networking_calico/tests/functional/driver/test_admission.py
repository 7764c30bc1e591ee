"""What the API refuses, asked by plain members under Neutron's default policy.

`cloud` has `core_plugin = calico` and our defaults. `other_cloud` is plain ML2 with tenant_ranges.
"""

import concurrent.futures
import ipaddress
import itertools

import pytest

from networking_calico.tests.functional.driver.cloud import Cloud
from networking_calico.tests.functional.driver.races import make_overlapping_subnets_at_once
from networking_calico.tests.rig.api import ApiError, refusal
from networking_calico.tests.rig.keys import SUBNETS
from networking_calico.tests.rig.waiting import eventually

DELEGATED = {"subnetpool_id": "prefix_delegation"}
SLAAC = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
FRIEND = "f" * 32
_numbers = itertools.count(1)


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


def reviewed(cloud, object_id):
    return [each["problem"] for each in cloud.ask("review")["findings"] if each["id"] == object_id]


def test_no_spelling_of_an_id_skips_a_rule(cloud):
    tenant = Tenant(cloud, 4)
    network_id, pool_id = tenant.network["id"].upper(), tenant.pool["id"].upper()
    outside = pairs(tenant.outside)
    empty_id = tenant.api.create("network")["id"].upper()

    assert refusal(make_subnet, tenant.api, "192.0.2.0/24", empty_id).status == 403
    assert refusal(make_subnet, cloud.api, tenant.subnet["cidr"], empty_id).status == 409
    assert refusal(tenant.api.create, "port", network_id=network_id, **outside).status == 403
    assert refusal(tenant.api.update, "port", tenant.port()["id"].upper(), **outside).status == 403
    assert make_subnet(tenant.api, network_id=network_id, subnetpool_id=pool_id)


def test_review_lists_a_subnet_that_got_in_by_its_spelling(cloud):
    subnet = make_subnet(cloud.api, "198.24.0.0/24")
    cloud.database.execute(
        "UPDATE subnets SET network_id = UPPER(network_id) WHERE id = :id", id=subnet["id"]
    )

    assert reviewed(cloud, subnet["id"]) == ["198.24.0.0/24 has not been granted to projects"]
    assert refusal(make_subnet, cloud.api, "198.24.0.0/25").status == 409


def test_a_network_with_no_segment_is_judged(cloud):
    member = cloud.api.as_new_project()
    network_id = member.create("network")["id"]
    cloud.database.execute("DELETE FROM networksegments WHERE network_id = :id", id=network_id)

    assert refusal(make_subnet, member, "192.0.2.0/24", network_id).status == 403


def test_a_target_that_only_the_database_takes_for_everyone_grants_nothing(cloud):
    member = cloud.api.as_new_project()
    pool, network = make_pool(member), member.create("network")

    def share(kind, shared, target):
        fields = {"object_type": kind, "object_id": shared["id"], "action": "access_as_shared"}
        return member.create("rbac_policy", target_tenant=target, **fields)

    # Later releases of Neutron refuse it themselves, some with 400.
    for kind, shared in (("subnetpool", pool), ("network", network)):
        assert refusal(share, kind, shared, "* ").status in (400, 403)
    row = share("subnetpool", pool, FRIEND)
    assert refusal(member.update, "rbac_policy", row["id"], target_tenant="* ").status in (400, 403)

    cloud.database.execute(
        "UPDATE subnetpoolrbacs SET target_project = '* ' WHERE id = :id", id=row["id"]
    )
    assert refusal(make_subnet, member, subnetpool_id=pool["id"]).status == 403
    assert reviewed(cloud, pool["id"]) == [
        "it is shared with '* ', which Neutron takes for everyone"
    ]
    member.delete("rbac_policy", row["id"])


def test_a_subnet_can_not_be_onboarded_out_of_a_shared_pool(either_cloud):
    tenant = Tenant(either_cloud, 4)
    path = f"subnetpools/{make_pool(tenant.api)['id']}/onboard_network_subnets"

    refused = refusal(tenant.api.request, "PUT", path, {"network_id": tenant.network["id"]})

    assert refused.status == 403
    assert make_subnet(either_cloud.api.as_new_project(), subnetpool_id=tenant.pool["id"])


def test_the_project_that_owns_a_shared_pool_can_not_change_it_in_any_other_way(cloud):
    member = cloud.api.as_new_project()
    pool = make_pool(cloud.api, shared=True, project_id=member.project_id)
    [share] = cloud.api.list("rbac_policy", object_id=pool["id"])
    cloud.database.execute(
        "UPDATE subnetpoolrbacs SET project_id = :own WHERE id = :id",
        own=member.project_id,
        id=share["id"],
    )
    half = {"prefixes": [pool["prefixes"][0].replace("/16", "/17")]}

    for refused in (
        refusal(member.delete, "subnetpool", pool["id"]),
        refusal(member.update, "subnetpool", pool["id"], default_quota=1),
        refusal(member.request, "PUT", f"subnetpools/{pool['id']}/remove_prefixes", half),
        refusal(member.delete, "rbac_policy", share["id"]),
        refusal(member.update, "rbac_policy", share["id"], target_tenant=FRIEND),
    ):
        assert refused.status == 403
        assert "Ask an administrator" in refused.message
    member.delete("subnetpool", make_pool(member)["id"])
    cloud.api.delete("subnetpool", pool["id"])


def test_the_refusal_of_a_tutorials_range_names_the_default_pool(cloud):
    pool = make_pool(cloud.api, shared=True, is_default=True)
    cloud.api.update("subnetpool", pool["id"], name="for-projects")
    member = cloud.api.as_new_project()

    message = refusal(make_subnet, member, "192.168.1.0/24").message

    assert "for the pool 'for-projects', give --use-default-subnet-pool" in message
    assert make_subnet(member, use_default_subnetpool=True)["subnetpool_id"] == pool["id"]


def test_a_refusal_is_one_line_in_the_log(own_neutron, etcd, database):
    neutron = own_neutron()
    neutron.api_server.start()
    tenant, earlier = Tenant(Cloud(neutron, etcd, database), 4), neutron.log()
    bulk = [
        {"network_id": tenant.api.create("network")["id"], "cidr": "192.0.2.0/24", "ip_version": 4}
    ]

    refusal(make_subnet, tenant.api, "192.0.2.0/24")
    refusal(tenant.api.create_many, "subnet", bulk)
    refusal(tenant.port, **pairs(tenant.outside))
    refusal(tenant.api.create, "security_group", name="web", stateful=False)

    log = neutron.log().removeprefix(earlier)
    lines = [line for line in log.splitlines() if "Calico driver refuses a request" in line]
    assert [" INFO " in line for line in lines] == [True] * 4
    assert "Traceback" not in log
    assert " ERROR " not in log


class Lodger:
    """A project that may name addresses on another's network, as the manager role does."""

    def __init__(self, cloud):
        self.cloud, self.api = cloud, cloud.api.as_new_project("manager,member,reader")
        self.network = cloud.api.create("network", shared=True, router__external=True)
        self.base = f"12.{next(_numbers)}.0"
        pools = [{"start": f"{self.base}.100", "end": f"{self.base}.199"}]
        self.subnet = make_subnet(
            cloud.api, f"{self.base}.0/24", self.network["id"], allocation_pools=pools
        )

    def requests(self, number):
        address, network_id = f"{self.base}.{number}", self.network["id"]
        return [
            ("floatingip", {"floating_network_id": network_id, "floating_ip_address": address}),
            ("port", {"network_id": network_id, "fixed_ips": [{"ip_address": address}]}),
            ("port", {"network_id": network_id, **pairs(address)}),
        ]


def test_a_manager_can_have_only_addresses_from_the_pools_of_anothers_subnet(other_cloud):
    lodger = Lodger(other_cloud)

    for number, words in ((1, "is the gateway of"), (50, "is outside the allocation pools of")):
        for kind, fields in lodger.requests(number):
            refused = refusal(lodger.api.create, kind, **fields)
            assert refused.status == 403
            assert f"{lodger.base}.{number} {words} subnet" in refused.message
    assert other_cloud.api.list("port", network_id=lodger.network["id"]) == []
    for kind, fields in lodger.requests(150):
        lodger.api.delete(kind, lodger.api.create(kind, **fields)["id"])


def test_review_lists_such_addresses_and_their_ports_stay_editable(other_cloud):
    lodger = Lodger(other_cloud)
    owner = {"project_id": lodger.api.project_id}
    floating, port = (
        other_cloud.api.create(kind, **owner, **fields)
        for kind, fields in (lodger.requests(50)[0], lodger.requests(51)[1])
    )

    for made in (floating, port):
        [problem] = reviewed(other_cloud, made["id"])
        assert "is outside the allocation pools" in problem
    assert lodger.api.update("port", port["id"], device_owner="compute:nova", device_id="vm")


def test_a_routers_port_at_anothers_gateway_can_not_become_a_vms(other_cloud):
    lodger = Lodger(other_cloud)
    kind, fields = lodger.requests(1)[1]
    port = other_cloud.api.create(
        kind, project_id=lodger.api.project_id, device_owner="network:router_interface", **fields
    )

    for api in (lodger.api, other_cloud.api):
        assert refusal(api.update, "port", port["id"], device_owner="compute:nova").status == 403


def test_floating_ips_can_not_come_from_a_range_that_was_never_judged(other_cloud):
    member = other_cloud.api.as_new_project()
    vlan = {"provider__network_type": "vlan", "provider__physical_network": "physical"}
    network = other_cloud.api.create(
        "network", project_id=member.project_id, provider__segmentation_id=102, **vlan
    )
    office = make_subnet(member, "192.0.2.0/24", network["id"])
    share = {"object_type": "network", "object_id": network["id"], "action": "access_as_external"}

    assert refusal(member.create, "rbac_policy", target_tenant=FRIEND, **share).status == 403
    member.delete("subnet", office["id"])
    member.create("rbac_policy", target_tenant=FRIEND, **share)
    assert refusal(make_subnet, member, "192.0.2.0/24", network["id"]).status == 403


def test_a_tenants_pairs_hold_up_no_other_projects_subnet(cloud):
    busy, other = Tenant(cloud, 4), Tenant(cloud, 4)
    port = busy.port(**pairs(nth_address(busy.subnet, 200)))

    # The busy tenant's request waits for as long as its turn is locked.
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        cloud.database.engine.connect() as blocker,
    ):
        blocker.exec_driver_sql("BEGIN")
        blocker.exec_driver_sql(
            "SELECT * FROM calico_turns WHERE name = %s FOR UPDATE",
            (f"pairs {busy.network['id'][:2]}",),
        )
        stuck = pool.submit(
            busy.api.update, "port", port["id"], **pairs(nth_address(busy.subnet, 201))
        )
        waiting = (
            "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'UPDATE calico_turns%'"
        )
        eventually(lambda: cloud.database.execute(waiting))

        assert other.add_subnet()

        assert not stuck.done()
        blocker.exec_driver_sql("ROLLBACK")
        assert stuck.result()


def test_a_long_request_takes_its_turn_once_and_only_at_its_end(cloud):
    tenant = Tenant(cloud, 4)
    ports = [
        {"network_id": tenant.network["id"], **pairs(nth_address(tenant.subnet, 200 + number))}
        for number in range(5)
    ]

    def turns():
        return sum(row["turn"] for row in cloud.database.execute("SELECT turn FROM calico_turns"))

    before = turns()
    tenant.api.create_many("port", ports)

    assert turns() == before + 1


def test_a_range_in_a_shared_pool_must_come_from_that_pool(other_cloud):
    api = other_cloud.api.as_new_project()
    pool = other_cloud.api.create("subnetpool", name="p", prefixes=["100.65.0.0/16"], shared=True)

    refused = refusal(make_subnet, api, "100.65.0.0/24")

    assert refused.status == 409
    assert pool["id"] in refused.body
    assert make_subnet(api, "100.65.0.0/24", subnetpool_id=pool["id"])


def test_an_administrator_may_have_any_range_but_one_that_overlaps(either_cloud):
    api = either_cloud.api
    first = make_subnet(api, "198.18.0.0/16", gateway_ip="203.0.113.1")

    for cidr in ("198.18.0.0/16", "198.18.7.0/24", "198.18.0.0/15"):
        refused = refusal(make_subnet, api, cidr)
        assert refused.status == 409
        assert first["id"] in refused.message
        assert "refuse_overlapping_subnets = false" in refused.message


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
        assert refused.message == (
            "Calico enforces every security group as stateful. Leave stateful true."
        )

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
