"""The worker that stands for election, and runs the elected jobs while it leads."""

import functools
import os
import threading

from oslo_log import log

from networking_calico import background
from networking_calico.errors import Error
from networking_calico.etcd.compaction import Compactor
from networking_calico.etcd.election import STEP_SECONDS, Election, Term
from networking_calico.etcd.store import Store
from networking_calico.etcd.watch import Watch
from networking_calico.plugins.ml2 import floating_ips
from networking_calico.plugins.ml2.connections import Connections
from networking_calico.plugins.ml2.retry import repeat
from networking_calico.plugins.ml2.status.agents import AgentStatuses
from networking_calico.plugins.ml2.status.follower import Follower
from networking_calico.plugins.ml2.status.ports import PortStatuses
from networking_calico.plugins.ml2.worker import ThreadWorker

LOG = log.getLogger(__name__)

# Several members can be tried within one lease.
_ELECTION_TIMEOUT_SECONDS = 2
_WATCH_SILENCE_SECONDS = 10
_COMPACTION_POLL_SECONDS = 5
# Only a server of another release leaves a floating IP with the wrong status.
_FLOATING_IP_SECONDS = 3600


class LeaderWorker(ThreadWorker):
    def __init__(self, connections: Connections) -> None:
        super().__init__("calico elected jobs")
        self._connections = connections

    def run(self, stopping: threading.Event) -> None:
        settings = self._connections.settings
        name = f"{settings.elector_name}:{os.getpid()}"
        client = self._connections.client(_ELECTION_TIMEOUT_SECONDS)
        election = Election(client, settings.keyspace.election_key, name)

        def step() -> None:
            if term := election.step():
                try:
                    self._start_jobs(term)
                except Exception:
                    term.end()
                    raise

        LOG.info("%s stands for election", name)
        # A leader can't afford a long pause between two tries to renew.
        repeat("election", step, STEP_SECONDS, lambda pause: stopping.wait(min(pause, 1)))
        try:
            election.resign()
        except Error as error:
            LOG.warning("%s could not give up its lease, which will run out: %s", name, error)

    def _start_jobs(self, term: Term) -> None:
        connections, settings = self._connections, self._connections.settings
        database, keyspace = connections.database, settings.keyspace
        client = connections.client(_WATCH_SILENCE_SECONDS)
        store = Store(client)
        check_for_reset, threads = connections.check_for_reset, settings.status_threads

        follower = Follower(
            Watch(client, store, keyspace.felix_prefix),
            keyspace,
            AgentStatuses(database, term.is_over),
            PortStatuses(database, store, keyspace, check_for_reset, threads, term.is_over),
            check_for_reset,
        )
        background.start(
            repeat, "status watch", lambda: follower.step(term.is_over), 0.1, term.wait
        )

        correct = functools.partial(floating_ips.correct_statuses, database)
        background.start(repeat, "check of floating IPs", correct, _FLOATING_IP_SECONDS, term.wait)

        if settings.compaction_period:
            compactor = Compactor(
                client, store, settings.compaction_period, settings.compaction_min_revisions
            )
            check = compactor.check_if_due
            background.start(repeat, "compaction", check, _COMPACTION_POLL_SECONDS, term.wait)
