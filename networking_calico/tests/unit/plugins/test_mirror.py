import threading

import pytest

from networking_calico.etcd.errors import DeniedError
from networking_calico.plugins.ml2.mirror import Mirror
from networking_calico.resync.scope import Scope
from networking_calico.tests.rig.waiting import eventually

MANY_PORTS = frozenset(f"port-{number}" for number in range(1000))


class Reconciler:
    """Notes the IDs that it has written. Every network has MANY_PORTS."""

    def __init__(self):
        self.reader = self
        self.written, self.denied = set(), set()
        self.keystone_is_down = False
        self.may_write_many = threading.Event()

    def expand(self, scope):
        return scope.direct() | Scope(ports=MANY_PORTS if scope.ports_of_networks else frozenset())

    def run(self, scope, result):
        ids = {member for _, member in scope.members()}
        if ids & MANY_PORTS:
            self.may_write_many.wait()
        if ids & self.denied:
            result.outstanding, result.error = scope, DeniedError("denied")
            return
        self.written |= ids
        if self.keystone_is_down:
            result.awaiting_keystone |= scope.ports


@pytest.fixture
def reconciler():
    return Reconciler()


@pytest.fixture
def mirror(reconciler):
    made = Mirror(reconciler)
    yield made
    reconciler.denied.clear()
    reconciler.keystone_is_down = False
    reconciler.may_write_many.set()
    made.drain()


def group(name):
    return Scope(groups=frozenset([name]))


def test_a_large_change_finishes_in_the_background_and_delays_no_small_one(mirror, reconciler):
    mirror.submit(Scope(ports_of_networks=frozenset(["renamed"])))
    mirror.submit(group("small"))
    eventually(lambda: reconciler.written == {"small"})

    reconciler.may_write_many.set()
    eventually(lambda: reconciler.written == {"small", *MANY_PORTS})


def test_a_refused_change_waits_neither_for_keystone_nor_in_the_way(mirror, reconciler, caplog):
    reconciler.may_write_many.set()
    reconciler.keystone_is_down = True
    mirror.submit(Scope(ports=MANY_PORTS))
    reconciler.denied.add("refused")
    mirror.submit(group("refused"))
    eventually(lambda: "Calico driver deferred group refused: denied" in caplog.messages)
    mirror.submit(group("other"))
    eventually(lambda: "other" in reconciler.written)

    reconciler.denied.clear()

    # In one queue with the ports, it would not have its turn for many minutes.
    eventually(lambda: "refused" in reconciler.written)
