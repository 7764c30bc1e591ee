import pytest

from networking_calico.model import labels
from networking_calico.model.endpoints import Carryover
from networking_calico.model.records import Project
from networking_calico.model.resources import Stored
from networking_calico.tests.unit.samples import KEYSPACE, PORT, endpoint_of, stored, translate_port

KNOWN = {"shop": Project("Shop", "default")}
BARE = endpoint_of(PORT)
LABELLED = endpoint_of(PORT, projects=KNOWN)
NAMED = endpoint_of(PORT, dns_domain="cloud.example")
MIGRATING = PORT._replace(migrating_to="host-2")


def without_keystone(in_etcd):
    return Carryover(KEYSPACE, in_etcd, {"shop"}, keep_fqdns=False)


def filled(carryover, port):
    made, _ = translate_port(port)
    return [carryover.fill(port, resource) for resource in made]


def test_without_keystone_an_endpoint_keeps_its_project_labels_and_no_others():
    carryover = without_keystone(stored(LABELLED._replace(labels={**LABELLED.labels, "a": "b"})))

    assert filled(carryover, PORT) == [LABELLED]
    assert carryover.ports_without_keystone == {PORT.id}


def test_a_migrations_target_takes_the_labels_of_its_source():
    expected, _ = translate_port(MIGRATING, projects=KNOWN)

    assert filled(without_keystone(stored(LABELLED)), MIGRATING) == expected


def test_an_endpoints_own_labels_come_before_those_of_the_other():
    target = endpoint_of(PORT._replace(host="host-2"), projects={"shop": Project("Renamed")})

    assert filled(without_keystone(stored(LABELLED, target)), MIGRATING)[:2] == [LABELLED, target]


@pytest.mark.parametrize(
    "in_etcd",
    [
        pytest.param({}, id="nothing"),
        pytest.param({BARE.etcd_key.key: Stored(b"{", 7)}, id="junk"),
        pytest.param(stored(BARE._replace(labels={labels.PROJECT_NAME: 7})), id="wrong type"),
        pytest.param(stored(BARE._replace(labels={labels.PROJECT_NAME: "a b"})), id="invalid"),
        pytest.param(stored(endpoint_of(PORT._replace(id="x"), projects=KNOWN)), id="another port"),
    ],
)
def test_only_a_valid_label_of_the_same_port_is_carried_over(in_etcd):
    assert filled(without_keystone(in_etcd), PORT) == [BARE]


def test_a_project_that_keystone_has_forgotten_loses_its_labels():
    carryover = Carryover(KEYSPACE, stored(LABELLED), {"another"}, keep_fqdns=False)

    assert filled(carryover, PORT) == [BARE]
    assert carryover.ports_without_keystone == set()


@pytest.mark.parametrize(
    ("keep", "expected", "reported"), [(True, NAMED, {PORT.id}), (False, BARE, set())]
)
def test_an_fqdn_stays_only_when_the_dns_settings_may_be_unseen(keep, expected, reported):
    carryover = Carryover(KEYSPACE, stored(NAMED), (), keep_fqdns=keep)

    assert filled(carryover, PORT) == [expected]
    assert carryover.ports_with_kept_fqdn == reported


def test_a_cloud_without_fqdns_needs_no_carryover():
    assert not Carryover(KEYSPACE, stored(LABELLED), (), keep_fqdns=True).needed


def test_labels_that_many_endpoints_share_are_never_changed():
    shared = dict(BARE.labels)

    without_keystone(stored(LABELLED)).fill(PORT, BARE._replace(labels=shared))

    assert shared == BARE.labels
