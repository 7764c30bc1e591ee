"""Runs reconcilers against each other, one step at a time, in an order that a seed decides."""

import collections
import contextlib
import threading

from networking_calico.db.database import Database
from networking_calico.etcd.store import Store
from networking_calico.mirror.object_type import Backends
from networking_calico.model.plan import Outcome
from networking_calico.pairing.marker import Marker
from networking_calico.reconciler.reconciler import Reconciliation
from networking_calico.resync.report import Request
from networking_calico.resync.run import Resync
from networking_calico.sources.keystone import ProjectDirectory
from networking_calico.util import threads

EVERYTHING = object()
STEP_TIMEOUT = 60
STALL_CHANCES = (0, 0.5)  # per step: an actor is either swift or slow


class Ledger:
    """Counts Neutron's edits, and knows which of them each stored value came from."""

    def __init__(self):
        self.edits = 0
        self.lost_updates = []
        self._origins = {}

    def record(self, write, edits_seen):
        if self._origins.pop(write.key, 0) > edits_seen:
            self.lost_updates.append(write.key)
        if write.value is not None:
            self._origins[write.key] = edits_seen


class Actor:
    """One pass of a real reconciler. It stands still between calls of `step`."""

    def __init__(self, settings, engine, client, ledger):
        self.ledger = ledger
        self.edits_seen = 0
        self.done = False
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        database, projects = _SteppedDatabase(engine, self), ProjectDirectory(None, timeout=0)
        self.backends = Backends(settings, database, self.store(client), projects, True)
        self._marker = Marker(Database(engine), client, settings.keyspace)

    def store(self, client):
        return _SteppedStore(client, self)

    def start(self, scope):
        self._result = threads.start(self._run, scope)
        assert self._stopped.acquire(timeout=STEP_TIMEOUT)
        return self

    def step(self):
        self._go.release()
        assert self._stopped.acquire(timeout=STEP_TIMEOUT)
        if self.done:
            assert self._result.result().error is None

    def pause(self):
        self._stopped.release()
        self._go.acquire()

    def work(self, scope):
        if scope is EVERYTHING:
            return Resync(self.backends, self._marker, Request(), threading.Event()).run()
        return Reconciliation(self.backends, scope).finish()

    def _run(self, scope):
        try:
            return self.work(scope)
        finally:
            self.done = True
            self._stopped.release()


def interleave(random, actors, later_actors):
    """Step the actors to their ends. Taking one of `later_actors` is a step too.

    The head of a queue runs until chance sends it to the back. Picking anew for each step would
    seldom give what a race needs: one actor stalled while another runs from start to end.
    """
    queue = random.sample([*actors, later_actors], len(actors) + 1)
    chances = collections.defaultdict(lambda: random.choice(STALL_CHANCES))
    while queue:
        head = queue.pop(0)
        if head is later_actors:
            if actor := next(later_actors, None):
                queue.insert(random.randint(0, len(queue)), later_actors)
                queue.insert(random.choice([0, 0, len(queue)]), actor)
        else:
            head.step()
            if not head.done:
                queue.insert(len(queue) if random.random() < chances[head] else 0, head)


class _SteppedDatabase(Database):
    def __init__(self, engine, actor):
        super().__init__(engine)
        self._actor = actor

    @contextlib.contextmanager
    def snapshot(self):
        self._actor.pause()
        self._actor.edits_seen = self._actor.ledger.edits
        with super().snapshot() as snapshot:
            yield snapshot
        self._actor.pause()


class _SteppedStore(Store):
    """A read as of a revision gives the same at any time, so it is no step."""

    def __init__(self, client, actor):
        super().__init__(client)
        self._actor = actor

    def revision(self):
        self._actor.pause()
        return super().revision()

    def commit(self, writes):
        self._actor.pause()
        succeeded = self._send(writes)
        for write in writes if succeeded else ():
            self._actor.ledger.record(write, self._actor.edits_seen)
        return succeeded

    def _send(self, writes):
        return super().commit(writes)


class ReadsEtcdLast(Actor):
    """Reads etcd as it is after the read of Neutron."""

    class _Store(_SteppedStore):
        def revision(self):
            super().revision()
            return 0

    def store(self, client):
        return self._Store(client, self)


class WritesBlindly(Actor):
    """Writes whatever has happened to the key since it was read."""

    class _Store(_SteppedStore):
        def _send(self, writes):
            now = {key: old.revision for key, old in self.get([w.key for w in writes]).items()}
            return super()._send([w._replace(revision=now.get(w.key, 0)) for w in writes])

    def store(self, client):
        return self._Store(client, self)


class NeverChecksAgain(Actor):
    """A hook that stops after its write."""

    def work(self, scope):
        if scope is EVERYTHING:
            return super().work(scope)
        Reconciliation(self.backends, scope).write()
        return Outcome()
