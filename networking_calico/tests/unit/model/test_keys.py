import pytest
from hypothesis import given
from hypothesis import strategies as st

from networking_calico.model import keys
from networking_calico.model.keys import Keyspace, Kind
from networking_calico.tests.rig.keys import V3

AWKWARD_TEXT = st.text("aZ-./#é \n", max_size=6) | st.just("openstack")


@pytest.mark.parametrize(
    ("region", "segment", "namespace"),
    [
        (None, "no-region", "openstack"),
        ("", "no-region", "openstack"),
        ("east", "region-east", "openstack-region-east"),
    ],
)
def test_every_key_names_its_region(region, segment, namespace):
    keyspace = Keyspace(region)

    assert keyspace.endpoint("name", "p").key == f"{V3}/workloadendpoints/{namespace}/name"
    assert keyspace.migration("name", "p").key == f"{V3}/livemigrations/{namespace}/name"
    assert keyspace.policy("g").key == f"{V3}/networkpolicies/{namespace}/ossg.default.g"
    assert keyspace.subnet("s").key == f"/calico/dhcp/v2/{segment}/subnet/s"
    assert keyspace.felix_prefix == f"/calico/felix/v2/{segment}/host/"
    assert keyspace.election_key == f"/calico/openstack/v2/{segment}/neutron_election"


def test_a_name_doubles_the_dashes_of_each_part_and_keeps_letter_case():
    name = keys.endpoint_name("Host-1.example", "vm--1", "port-1")

    assert name == "Host--1.example-openstack-vm----1-port--1"


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("part", ["", "a/b", "a#b", "-a", "a-", "-", "\ud800"], ids=ascii)
def test_a_part_that_felix_could_not_parse_back_makes_no_name(position, part):
    parts = ["host", "vm", "port"]
    parts[position] = part

    assert keys.endpoint_name(*parts) is None


@given(st.tuples(*[st.text("aZ-.é \n", min_size=1, max_size=6) | AWKWARD_TEXT] * 3))
def test_a_name_parses_back_and_is_refused_only_for_a_stated_reason(parts):
    name = keys.endpoint_name(*parts)

    if all(part and part == part.strip("-") and not {"/", "#"} & set(part) for part in parts):
        assert keys.parse_endpoint_name(name) == parts
    else:
        assert name is None


@pytest.mark.parametrize("name", ["", "junk", "node-k8s-pod-eth0", "a-openstack-b/c-d"])
def test_a_key_with_a_foreign_name_belongs_to_no_port(name):
    keyspace = Keyspace()

    assert keyspace.parse(keyspace.endpoints.prefix + name).owner == ""


def test_a_key_says_whose_it_is():
    keyspace = Keyspace("east")
    name = keys.endpoint_name("host-1", "vm-1", "port-1")
    parsed = [
        keyspace.subnet("subnet-1"),
        keyspace.policy("group-1"),
        keyspace.endpoint(name, "port-1"),
        keyspace.migration(name, "port-1"),
    ]

    assert [keyspace.parse(each.key) for each in parsed] == parsed


@pytest.mark.parametrize(
    ("key", "kind"),
    [
        (f"{V3}/clusterinformations/default", Kind.CLUSTER_INFORMATION),
        (f"{V3}/felixconfigurations/default", Kind.FELIX_CONFIGURATION),
    ],
)
def test_the_cluster_settings_belong_to_no_neutron_object(key, kind):
    own = Keyspace().parse(key)
    assert (own.kind, own.key, own.name, own.owner) == (kind, key, "default", "")


@pytest.mark.parametrize(
    "key",
    [
        f"{V3}/networkpolicies/openstack/an-operators-policy",
        f"{V3}/workloadendpoints/openstack-region-east/a-openstack-b-c",
        f"{V3}/felixconfigurations/node.host-1",
        "/calico/dhcp/v2/region-east/subnet/s",
        "/registry/x",
    ],
)
def test_other_keys_are_not_ours(key):
    with pytest.raises(ValueError, match="not one of our keys"):
        Keyspace().parse(key)


def test_the_namespace_from_before_regions_is_shared_only_once_a_region_is_set():
    def shared(region):
        return {area.prefix for area in Keyspace(region).areas if area.shared}

    assert shared(None) == {"/calico/dhcp/v1/subnet/"}
    assert shared("east") - shared(None) == {
        f"{V3}/workloadendpoints/openstack/",
        f"{V3}/networkpolicies/openstack/ossg.default.",
    }


def test_a_port_may_have_an_endpoint_and_a_migration_on_each_nameable_host():
    assert Keyspace().port_keys("p", "vm", "a", "", "x/y", "b") == {
        f"{V3}/{kind}/openstack/{host}-openstack-vm-p"
        for kind in ("workloadendpoints", "livemigrations")
        for host in "ab"
    }
