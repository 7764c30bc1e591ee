"""`calico-neutron review`, on rows as an earlier release left them."""

import pytest

from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.command import calico_neutron


@pytest.fixture
def granted(healthy):
    healthy.site.configure(calico={"tenant_ranges": "10.0.0.0/22, 10.0.4.0/22"})
    return healthy


def findings(healthy):
    code, document = healthy.ask_json("review")
    assert code == bool(document["findings"])
    return [(each["id"], each["problem"]) for each in document["findings"]]


def test_what_a_tenant_could_make_is_not_listed(granted):
    granted.site.give_pair(0, "10.0.0.3")
    granted.site.give_pair(0, "10.244.0.0/16")

    assert findings(granted) == []
    assert granted.ask("review")[1].startswith("Nothing to review")


def test_subnets_outside_the_grants_are_listed_by_project(healthy):
    healthy.site.configure(calico={"tenant_ranges": "10.0.0.0/22"})
    subnet, project = healthy.cloud.subnets[1], list(healthy.cloud.projects)[1]

    code, text = healthy.ask("review")

    assert code == 1
    assert text.splitlines()[:2] == [
        f"Project {project}",
        f"  subnet {subnet}: 10.0.4.0/22 has not been granted to projects",
    ]


def test_an_overlap_and_an_outside_gateway_are_listed(granted):
    first, second = granted.cloud.subnets
    granted.database.execute("UPDATE subnets SET cidr = '10.0.1.0/24' WHERE id = :id", id=second)

    assert set(findings(granted)) == {
        (first, f"10.0.0.0/22 overlaps subnet {second}, 10.0.1.0/24"),
        (second, f"10.0.1.0/24 overlaps subnet {first}, 10.0.0.0/22"),
        (second, "Gateway 10.0.4.1 is outside 10.0.1.0/24"),
    }


def test_an_overlap_is_not_listed_where_overlaps_are_allowed(granted):
    granted.site.configure(calico={"refuse_overlapping_subnets": False})
    granted.database.execute("UPDATE subnets SET cidr = '10.0.0.0/21'")

    assert findings(granted) == []


def test_pairs_outside_the_network_or_of_another_project_are_listed(granted):
    ports = granted.cloud.ports
    granted.site.give_pair(1, "192.0.2.9/32")
    granted.site.give_pair(0, "10.0.0.3")
    granted.site.update_port(2, project_id="another")

    assert dict(findings(granted)) == {
        ports[0]: "Address pair 10.0.0.3 is in use outside the port's project",
        ports[1]: "Address pair 192.0.2.9 is in none of the subnets of the port's network",
    }


def test_it_needs_neither_etcd_nor_our_tables(folder, sqlite_database, etcd, keystone):
    site = Deployment(folder, sqlite_database, etcd, keystone)
    site.seed()
    etcd.stop()

    outcome = calico_neutron("review", "--format", "json", "--config-file", site.write_conf())

    assert len(outcome.result["findings"]) == 2
