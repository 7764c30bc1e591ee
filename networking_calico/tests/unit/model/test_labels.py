import pytest

from networking_calico.model import labels
from networking_calico.model.keys import Keyspace
from networking_calico.model.records import Project
from networking_calico.tests.unit.samples import PORT, endpoint_of, translate_port


def group_labels(*groups):
    made = endpoint_of(PORT._replace(groups=groups)).labels
    return {label: value for label, value in made.items() if label.startswith("sg")}


def test_an_endpoint_is_labelled_with_its_namespace_network_groups_and_project():
    port = PORT._replace(groups=(("g1", "web servers"),))
    projects = {"shop": Project("Web Shop", "default")}

    assert endpoint_of(port, keyspace=Keyspace("east"), projects=projects).labels == {
        "projectcalico.org/namespace": "openstack-region-east",
        "projectcalico.org/orchestrator": "openstack",
        "sg.projectcalico.org/openstack-g1": "web_servers",
        "sg-name.projectcalico.org/openstack-web_servers": "g1",
        "projectcalico.org/openstack-network-name": "front",
        "projectcalico.org/openstack-project-id": "shop",
        "projectcalico.org/openstack-project-name": "Web_Shop",
        "projectcalico.org/openstack-project-parent-id": "default",
    }


@pytest.mark.parametrize(
    ("name", "cleaned"),
    [
        ("a-b_c.D9", "a-b_c.D9"),
        ("", ""),
        ("сеть", ""),
        ("café ٣ au lait", "caf____au_lait"),
        ('say "hi"\nnow\n', "say__hi__now"),
        ("-._a_.-", "a"),
        pytest.param("n" * 255, "n" * 63, id="cut"),
        pytest.param(" " + "n" * 61 + " n", "n" * 61, id="cut before it is stripped"),
    ],
)
def test_any_name_is_cleaned_into_a_label_value(name, cleaned):
    made = endpoint_of(PORT._replace(network_name=name), projects={"shop": Project(name)}).labels

    assert made["projectcalico.org/openstack-network-name"] == cleaned
    assert made[labels.PROJECT_NAME] == cleaned


def test_a_groups_name_is_cut_to_27_characters():
    assert group_labels(("g1", "n" * 255)) == {
        "sg.projectcalico.org/openstack-g1": "n" * 27,
        "sg-name.projectcalico.org/openstack-" + "n" * 27: "g1",
    }


@pytest.mark.parametrize("name", ["", "сеть"])
def test_a_group_without_a_usable_name_still_marks_its_members(name):
    assert group_labels(("g1", name)) == {"sg.projectcalico.org/openstack-g1": ""}


def test_of_two_groups_with_one_name_the_greater_id_has_it():
    made = group_labels(("g1", "web!"), ("g2", "web"))

    assert made["sg-name.projectcalico.org/openstack-web"] == "g2"


@pytest.mark.parametrize(
    ("projects", "expected"), [({}, set()), ({"shop": Project("Shop")}, {labels.PROJECT_NAME})]
)
def test_what_keystone_does_not_know_has_no_label(projects, expected):
    assert set(labels.FROM_KEYSTONE) & set(endpoint_of(PORT, projects=projects).labels) == expected


def test_a_project_id_is_left_out_rather_than_cleaned_into_another():
    [endpoint], [problem] = translate_port(PORT._replace(project_id="shop!"))

    assert "projectcalico.org/openstack-project-id" not in endpoint.labels
    assert "'shop!'" in problem
