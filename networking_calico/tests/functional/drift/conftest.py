"""A leader and a repairer in this process, each stepped by the test."""

import math
import threading
import time

import pytest

from networking_calico import wiring
from networking_calico.drift import detect
from networking_calico.drift.detect import Watcher
from networking_calico.drift.repair import Repairer
from networking_calico.drift.table import DriftTable
from networking_calico.etcd.client import Gate
from networking_calico.etcd.compaction import Compactor
from networking_calico.etcd.election import Term
from networking_calico.tests.functional.pairing.conftest import check
from networking_calico.tests.rig.keys import SUBNETS
from networking_calico.tests.rig.waiting import eventually

BARRIER = SUBNETS + "barrier"


class Watched:
    """A cloud that is in sync and has a marker. No leader has been elected yet."""

    def __init__(self, deployment, server, capsys):
        self.site, self.etcd, self.database = deployment, deployment.etcd, deployment.database
        self.server, self.marker, self._capsys = server, server.marker, capsys
        self.marker.advance(as_worker=True)
        patient = wiring.FOR_RESYNC._replace(etcd_retries=0, keystone=60)
        self.backends = deployment.drivers_wiring().backends(Gate(self.marker.permit), patient)
        self.table = DriftTable(self.backends.database, self.backends.keyspace)
        self._repairer = Repairer(self.backends, self.marker, lambda: False)
        self._term = Term(0, time.monotonic)

    def elect(self, compaction_period=3600):
        """Begin a new term, and take its first step, which includes the periodic chores."""
        self.resign()
        self._term, store = Term(math.inf, time.monotonic), self.backends.store
        compactor = Compactor(store, compaction_period, 1000)
        self.watcher = Watcher(
            self.backends, store, self.marker, compactor, self._term, threading.Event()
        )
        self.watcher.step()

    def resign(self):
        self._term.end()

    def look(self):
        """Return once the leader has looked at every change so far."""
        self.etcd.put(BARRIER, "")
        eventually(lambda: self.watcher.step() or BARRIER in self.states())
        self.etcd.delete(BARRIER)
        eventually(lambda: self.watcher.step() or self.states()[BARRIER] == "right")
        self.database.execute("DELETE FROM calico_drift WHERE etcd_key = :key", key=BARRIER)

    def repair(self):
        self._repairer.step()

    def look_and_repair(self):
        self.look()
        self.repair()

    def let_pass(self, seconds):
        earlier = ", ".join(f"{each} = {each} - :n" for each in ("since", "seen_at", "due_at"))
        self.database.execute(f"UPDATE calico_drift SET {earlier}", n=seconds)

    def states(self):
        rows = self.database.execute("SELECT etcd_key, state FROM calico_drift")
        return {row["etcd_key"]: row["state"] for row in rows}

    def check(self, name="drift"):
        return check(name, self.site.write_conf(), self._capsys)


@pytest.fixture
def watched(synced, server_on, capsys, monkeypatch):
    monkeypatch.setattr(detect, "SETTLE_SECONDS", 0)
    cloud = Watched(synced, server_on(synced), capsys)
    yield cloud
    cloud.resign()
    # The watch's thread ends at its next event.
    cloud.etcd.put("/calico/end", "")
    cloud.backends.database.engine.dispose()


@pytest.fixture
def led(watched):
    watched.elect()
    return watched
