import pytest

from networking_calico.model.compare import Difference
from networking_calico.model.resources import Stored
from networking_calico.resync.plan import Action, Change, Notice
from networking_calico.resync.result import Result
from networking_calico.resync.scope import OBJECT_TYPE_OF, PHASE_OF, Phase
from networking_calico.tests.unit.samples import KEYSPACE


@pytest.fixture
def changes():
    """A create, an update and a delete."""
    old = Stored(b'{"a": 1}', 7)
    mac = Difference("spec.mac", "old", "new")
    return [
        Change(Action.CREATE, KEYSPACE.subnet("s1"), None, b"{}"),
        Change(Action.UPDATE, KEYSPACE.endpoint("h-openstack-vm-p1", "p1"), old, b"{}", (mac,)),
        Change(Action.DELETE, KEYSPACE.policy("g1"), old, None),
    ]


@pytest.fixture
def result(changes):
    """A finished pass that made those changes, with one warning."""
    result = Result()
    result.finished_phases = list(OBJECT_TYPE_OF)
    for change in changes:
        result.phases[PHASE_OF[change.place.kind]].changes.append(change)
    endpoints = result.phases[Phase.ENDPOINTS]
    endpoints.neutron_items, endpoints.etcd_items, endpoints.correct = 30, 20, 10
    result.warnings[Notice("security_group", "g2", "it is odd")] = None
    result.total_ms = 759
    return result
