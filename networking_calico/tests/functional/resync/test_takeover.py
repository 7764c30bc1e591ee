"""A cloud that Calico's own driver has been serving."""

import pytest

from networking_calico.tests.functional.resync.deployment import counts
from networking_calico.tests.rig.keys import SUBNETS


@pytest.fixture
def recorded(any_site, recording):
    any_site.database.clear()
    any_site.database.execute("DELETE FROM standardattributes")
    any_site.database.load(recording["rows"])
    any_site.keystone.projects = recording["keystone_projects"]
    any_site.configure(
        DEFAULT={"dns_domain": recording["dns_domain"]},
        ml2={"extension_drivers": recording["extension_drivers"]},
    )
    return any_site


def without_identity(value, field=None):
    """Leave out what each writer makes up, and the order of the lists that have none."""
    if isinstance(value, dict):
        made_up = {"uid", "creationTimestamp", "clusterGUID"}
        return {key: without_identity(value[key], key) for key in sorted(value.keys() - made_up)}
    if isinstance(value, list) and field != "dns_servers":
        return sorted(map(without_identity, value), key=repr)
    return value


def test_a_resync_over_the_recording_writes_nothing(recorded, recording):
    recorded.etcd.put_many(recording["etcd"])
    before = recorded.etcd.revision()

    outcome = recorded.command()

    assert outcome.returncode == 0, outcome.stderr
    assert recorded.etcd.revision() == before
    assert counts(outcome.result, "correct") == [4, 6, 12]
    assert outcome.result["warnings"] == []


def test_a_resync_into_an_empty_etcd_writes_the_recorded_resources(recorded, recording):
    result = recorded.heal()

    assert counts(result, "created") == [4, 6, 12]
    assert without_identity(recorded.etcd.dump()) == without_identity(recording["etcd"])


def test_subnets_are_written_to_the_letter_as_recorded(recorded, recording):
    recorded.etcd.put_many(recording["etcd"])
    texts = {key: recorded.etcd.raw(key) for key in recorded.etcd.dump(SUBNETS)}
    recorded.etcd.delete_prefix(SUBNETS)

    recorded.heal()

    assert {key: recorded.etcd.raw(key) for key in recorded.etcd.dump(SUBNETS)} == texts
