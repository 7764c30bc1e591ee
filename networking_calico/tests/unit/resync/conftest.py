import dataclasses

import pytest

from networking_calico.mirror.ports import PORTS
from networking_calico.model.compare import Difference
from networking_calico.model.plan import Action, Change, Counts, Notice, Outcome
from networking_calico.model.resources import Stored
from networking_calico.reconciler.outcome import Stopwatch
from networking_calico.resync.report import Request, Tally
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
def outcome(changes):
    """A pass that made those changes, with one warning."""
    return Outcome(
        counts={PORTS.name: Counts(etcd_items=20, neutron_items=30, correct=10)},
        changes=tuple(changes),
        notices=(Notice("security_group", "g2", "it is odd"),),
    )


@pytest.fixture
def report_of():
    """Folds outcomes into a report that took 759 ms. Its keywords are those of a Request."""

    def fold(*outcomes, timed=None, **fields):
        request = Request(**{"keeps_changes": True, **fields})
        tally = Tally(request.lists_changes)
        for outcome in outcomes:
            tally.add(outcome)
        return dataclasses.replace(tally.report(request, timed or Stopwatch()), total_ms=759)

    return fold
