import pytest

from networking_calico.model import bindings
from networking_calico.model.endpoints import FQDN_ANNOTATION, EndpointTranslator
from networking_calico.model.keys import Keyspace, Kind
from networking_calico.model.qos import QosOptions
from networking_calico.model.records import QosLimit
from networking_calico.tests.unit.samples import KEYSPACE, PORT, endpoint_of, translate_port

MIGRATING = PORT._replace(migrating_to="host-2")


def test_a_bound_vm_port_has_one_endpoint():
    [endpoint], problems = translate_port(PORT)

    assert endpoint.etcd_key.name == "host--1-openstack-vm--1-b8d9555f--c9ae--4b3f"
    assert endpoint.spec == {
        "orchestrator": "openstack",
        "node": "host-1",
        "workload": "vm-1",
        "endpoint": "b8d9555f-c9ae-4b3f",
        "interfaceName": "tapb8d9555f-c9",
        "mac": "fa:16:3e:00:00:01",
        "ipNetworks": ["10.0.0.5/32"],
        "allowedIps": [],
        "ipv4Gateway": "10.0.0.1",
    }
    assert endpoint.annotations == {"openstack.projectcalico.org/network-id": "net-1"}
    assert problems == []


def test_a_kuryr_container_has_an_endpoint_too():
    assert endpoint_of(PORT._replace(device_owner="kuryr:container")) == endpoint_of(PORT)


@pytest.mark.parametrize(
    "change",
    [
        {"host": ""},
        {"device_id": ""},
        {"fixed_ips": ()},
        {"admin_state_up": False},
        {"device_owner": ""},
        {"device_owner": "network:dhcp"},
    ],
    ids=str,
)
def test_a_port_that_runs_no_workload_has_no_endpoint_and_no_warning(change):
    assert translate_port(MIGRATING._replace(**change)) == ([], [])


def test_a_port_that_cannot_be_named_is_reported():
    made, [problem] = translate_port(MIGRATING._replace(device_id="a/b"))

    assert made == []
    assert "device_id 'a/b'" in problem


@pytest.mark.parametrize("mac", ["FA:16:3E:00:00:01", "fa-16-3e-00-00-01", "fa16.3e00.0001"])
def test_a_mac_is_written_with_colons(mac):
    assert endpoint_of(PORT._replace(mac=mac)).spec["mac"] == "fa:16:3e:00:00:01"


def test_each_family_takes_the_gateway_of_its_last_address_that_has_one():
    fixed_ips = (
        ("10.0.0.5", "10.0.0.1"),
        ("2001:db8::5", "2001:db8::1"),
        ("9.0.0.5", "9.0.0.1"),
        ("9.9.0.5", None),
    )

    spec = endpoint_of(PORT._replace(fixed_ips=fixed_ips)).spec

    assert spec["ipNetworks"] == ["10.0.0.5/32", "2001:db8::5/128", "9.0.0.5/32", "9.9.0.5/32"]
    assert (spec["ipv4Gateway"], spec["ipv6Gateway"]) == ("9.0.0.1", "2001:db8::1")


def test_a_subnet_without_a_gateway_gives_none():
    assert "ipv4Gateway" not in endpoint_of(PORT._replace(fixed_ips=(("10.0.0.5", None),))).spec


def test_a_pair_wider_than_one_address_is_left_out_and_reported():
    port = PORT._replace(address_pairs=("10.250.0.0/24", "10.251.0.9/32"))

    [endpoint], [problem] = translate_port(port)

    assert endpoint.spec["ipNetworks"] == ["10.0.0.5/32", "10.251.0.9/32"]
    assert endpoint.spec["allowedIps"] == ["10.251.0.9/32"]
    assert "10.250.0.0/24" in problem


@pytest.mark.parametrize("pair", ["10.0.0.5", "10.0.0.5/32", "2001:DB8:0::5"])
def test_a_pair_equal_to_a_fixed_ip_is_listed_once_and_never_as_allowed(pair):
    port = PORT._replace(fixed_ips=(*PORT.fixed_ips, ("2001:db8::5", None)), address_pairs=(pair,))

    spec = endpoint_of(port).spec

    assert (spec["ipNetworks"], spec["allowedIps"]) == (["10.0.0.5/32", "2001:db8::5/128"], [])


def test_one_address_in_several_pairs_is_listed_once():
    port = PORT._replace(address_pairs=("2001:DB8::9", "2001:db8::9/128"))

    assert endpoint_of(port).spec["allowedIps"] == ["2001:db8::9/128"]


def test_a_floating_ip_is_translated_only_to_an_address_that_the_port_has():
    port = PORT._replace(floating_ips=(("10.0.0.5", "192.0.2.1"), ("10.0.0.6", "192.0.2.2")))

    [endpoint], [problem] = translate_port(port)

    assert endpoint.spec["ipNATs"] == [{"internalIP": "10.0.0.5", "externalIP": "192.0.2.1"}]
    assert "192.0.2.2" in problem


def test_without_port_security_an_endpoint_has_the_profile_that_allows_all():
    spec = endpoint_of(PORT._replace(port_security=False)).spec

    assert spec["profiles"] == ["projectcalico-default-allow"]


@pytest.mark.parametrize(
    ("configured", "name", "own_domain", "fqdn"),
    [
        (None, "web", "", None),
        ("cloud.example", "web", "", "web.cloud.example."),
        ("cloud.example.", "web", "", "web.cloud.example."),
        ("cloud.example", "web.cloud.example.", "", "web.cloud.example."),
        ("cloud.example", "web", "shop.example.", "web.shop.example."),
        ("cloud.example", "", "", "host-10-0-0-5.cloud.example."),
        ("cloud.example", "", "shop.example.", "host-10-0-0-5.shop.example."),
        ("openstacklocal", "web", "shop.example.", "host-10-0-0-5.openstacklocal."),
        ("", "web", "shop.example.", "host-10-0-0-5"),
    ],
)
def test_the_fqdn_follows_neutrons_rule(configured, name, own_domain, fqdn):
    port = PORT._replace(dns_name=name, dns_domain=own_domain)

    assert endpoint_of(port, dns_domain=configured).annotations.get(FQDN_ANNOTATION) == fqdn


def test_an_unnamed_port_takes_its_fqdn_from_its_first_address():
    port = PORT._replace(fixed_ips=(("2001:db8::5", None), ("9.0.0.5", None)))

    assert endpoint_of(port, dns_domain="x").annotations[FQDN_ANNOTATION] == "host-2001-db8--5.x."


def test_a_migrating_port_has_an_endpoint_on_each_host_and_a_live_migration():
    east = Keyspace("east")

    [source, target, migration], problems = translate_port(MIGRATING, keyspace=east)

    assert source == endpoint_of(PORT, keyspace=east)
    assert target == endpoint_of(PORT._replace(host="host-2"), keyspace=east)
    assert (migration.etcd_key.kind, migration.etcd_key.name) == (
        Kind.MIGRATION,
        target.etcd_key.name,
    )
    workload = {
        "orchestratorID": "openstack",
        "workloadID": "openstack-region-east/vm-1",
        "endpointID": PORT.id,
    }
    assert migration.spec == {
        "source": {"workloadEndpoint": {"hostname": "host-1", **workload}},
        "target": {"workloadEndpoint": {"hostname": "host-2", **workload}},
    }
    assert problems == []


@pytest.mark.parametrize("host", ["Host2", "host_2"])
def test_a_live_migration_that_felix_will_ignore_is_reported(host):
    [_, target, _], [problem] = translate_port(PORT._replace(migrating_to=host))

    assert target.spec["node"] == host
    assert host in problem


def test_a_target_that_cannot_be_named_leaves_the_running_endpoint_alone():
    made, [problem] = translate_port(PORT._replace(migrating_to="a/b"))

    assert made == [endpoint_of(PORT)]
    assert "'a/b'" in problem


@pytest.mark.parametrize("profile", ['{"migrating_to": "host-2"}', {"migrating_to": "host-2"}])
def test_a_profile_names_the_migrations_target(profile):
    assert bindings.migration_target(profile, "host-1") == "host-2"


@pytest.mark.parametrize(
    "profile",
    [
        None,
        "",
        "not JSON",
        "[]",
        "{}",
        '{"migrating_to": null}',
        '{"migrating_to": 2}',
        '{"migrating_to": "host-1"}',
        pytest.param("[" * 4000, id="deeply nested"),
    ],
)
@pytest.mark.usefixtures("no_garbage_collection")
def test_a_profile_that_names_no_other_host_is_no_migration(profile):
    assert bindings.migration_target(profile, "host-1") == ""


def test_what_is_worked_out_once_is_still_right_and_reported_for_every_port():
    translate = EndpointTranslator(KEYSPACE, QosOptions(), None, {})
    odd = PORT._replace(project_id="a b", qos=(QosLimit("egress", max_kpps=99),))
    others = [PORT._replace(network_name="back"), PORT._replace(groups=(("g", "web"),))]

    for port in (odd, PORT, odd, *others):
        problems = []
        assert (translate(port, problems), problems) == translate_port(port)
