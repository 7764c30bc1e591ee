"""No state that etcd passes through admits a flow that Neutron has not allowed."""

import itertools
import random

import pytest

from networking_calico.pending.processor import Processor
from networking_calico.pending.table import Lane
from networking_calico.reconciler import scope
from networking_calico.resync import run
from networking_calico.tests.functional.pending.firewalls import Firewalls, admitted
from networking_calico.tests.rig.keys import V3

EDITS_PER_ROUND = 10


class Replay:
    """Each round starts in sync, makes some edits, and has a writer catch up."""

    def __init__(self, site, server, seed):
        self.site, self.server, self.random = site, server, random.Random(seed)
        self.firewalls = Firewalls(site)
        site.heal()
        self._values, self._revision = site.etcd.dump(V3), site.etcd.revision()
        self._allowed_after = []  # Neutron's flows, each with etcd's revision at their edit

    def edit(self):
        rows = self.firewalls.edit(self.random)
        self._allowed_after.append((self.site.etcd.revision(), self.firewalls.allowed()))
        return rows

    def play(self, writer, rounds):
        """Returns the flows that etcd admitted at a time when Neutron had never allowed them."""
        forbidden = []
        for _ in range(rounds):
            self._allowed_after = [(0, self.firewalls.allowed())]
            writer(self)
            forbidden += self._replay()
            assert self._admitted() == self.firewalls.allowed()
        return forbidden

    def _replay(self):
        changes = list(self.site.etcd.changes(V3, self._revision))
        for revision, at_once in itertools.groupby(changes, lambda change: change[2]):
            self._revision = revision
            self._values |= {key: value for key, value, _ in at_once}
            so_far = (flows for after, flows in self._allowed_after if after < revision)
            yield from self._admitted().difference(*so_far)

    def _admitted(self):
        return admitted(filter(None, self._values.values()))


def drain(replay):
    """In batches of any size, and so in almost any order."""
    server = replay.server
    while server.rows():
        replay.site.database.execute("UPDATE calico_pending SET due_at = 0")
        share = replay.random.choice([Lane.SMALL, Lane.LARGE])
        assert (
            server.processor.process(server.table.take_due(share, replay.random.randint(1, 4)))
            is None
        )


def after_an_outage(replay):
    for _ in range(EDITS_PER_ROUND):
        replay.server.table.add(replay.edit())
    drain(replay)


def hooks_of_which_half_die(replay):
    for _ in range(EDITS_PER_ROUND):
        replay.server.table.add(rows := replay.edit())
        if replay.random.random() < 0.5:
            assert replay.server.processor.process(rows) is None
    drain(replay)


def a_full_resync(replay):
    for _ in range(EDITS_PER_ROUND):
        replay.edit()
    assert replay.site.resync()["ok"]


def a_scoped_resync_before_the_drain(replay):
    for _ in range(EDITS_PER_ROUND):
        replay.server.table.add(replay.edit())
    cloud, pick = replay.site.cloud, replay.random.choice
    flags = pick([("--port", pick(cloud.ports)), ("--security-group", pick(cloud.groups))])
    assert replay.site.resync(*flags)["ok"]
    drain(replay)


@pytest.fixture
def replay_with(site, server_on, monkeypatch):
    def make(address_groups, page_size=scope.PAGE_SIZE):
        monkeypatch.setattr(scope, "PAGE_SIZE", page_size)
        monkeypatch.setattr(run, "PAGE_SIZE", page_size)
        site.configure(calico={"address_groups": address_groups})
        server = server_on(site)
        server.marker.advance()
        # The marker plays no part here, and its debounce would take most of the time.
        server.processor = Processor(server.processor.backends, server.processor.gate, lambda: None)
        return Replay(site, server, seed=f"{address_groups} {page_size}")

    return make


@pytest.mark.parametrize("address_groups", ["inline", "networksets"])
@pytest.mark.parametrize(
    "writer", [after_an_outage, hooks_of_which_half_die, a_scoped_resync_before_the_drain]
)
def test_pending_work_admits_nothing_forbidden(replay_with, writer, address_groups):
    assert replay_with(address_groups).play(writer, rounds=5) == []


@pytest.mark.parametrize("page_size", [1, 3, scope.PAGE_SIZE])
def test_a_full_resync_admits_nothing_forbidden(replay_with, page_size):
    assert replay_with("networksets", page_size).play(a_full_resync, rounds=8) == []


def test_the_replay_notices_a_drain_that_does_not_know_what_closes_traffic(replay_with):
    def unaware(replay):
        for _ in range(EDITS_PER_ROUND):
            replay.server.table.add([row._replace(closes_for="") for row in replay.edit()])
        drain(replay)

    replay = replay_with("inline")

    assert any(replay.play(unaware, rounds=1) for _ in range(50))
