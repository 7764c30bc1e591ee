import pytest

from networking_calico.db import upgrade
from networking_calico.etcd.store import Store
from networking_calico.pending.backlog_log import BacklogLog
from networking_calico.pending.budgets import Budgets
from networking_calico.pending.processor import Processor, new_row
from networking_calico.pending.queue import Queue, Share
from networking_calico.pending.taker import Taker
from networking_calico.resets.marker import Marker
from networking_calico.resets.write_marker import WriteMarker
from networking_calico.resync import assembly
from networking_calico.resync.scope import Target
from networking_calico.tests.functional.resync.conftest import (  # noqa: F401
    any_site,
    site,
    site_with_own_etcd,
    synced,
)


class Server:
    """What one process of Neutron's has for pending work, on a Deployment."""

    def __init__(self, deployment):
        upgrade.upgrade_tables(deployment.database.engine)
        self._rows = deployment.database
        run = deployment.prepare()
        self.engine, self.database = run.engine, run.database
        self.store = Store(run.client, run.settings.keyspace.fence_key)
        self.queue = Queue(run.database)
        reconciler = assembly.assemble(
            run.settings, run.database, self.store, run.projects, inside_neutron=True
        )
        self.marker = Marker(run.database, Store(run.client), run.settings.keyspace)
        self.processor = Processor(
            reconciler,
            self.queue,
            Budgets(run.database),
            BacklogLog(),
            WriteMarker(self.marker).cover,
        )
        self._takers = {share: Taker(self.processor, share, lambda: False) for share in Share}

    def record(self, kind, *ids):
        """Do as a request's transaction does. Returns the rows for its hook."""
        rows = [new_row(Target(kind, each), "req-1", 5)._replace(is_claimed=True) for each in ids]
        self.queue.add(rows)
        return rows

    def hook(self, kind, *ids):
        return self.processor.process(self.record(kind, *ids))

    def work(self, share=Share.SMALL, after=60):
        """Do as a worker does, once that many seconds have passed."""
        self._rows.execute("UPDATE calico_pending SET due_at = due_at - :after", after=after)
        self._takers[share].step()

    def rows(self):
        return self._rows.execute("SELECT * FROM calico_pending ORDER BY target")


@pytest.fixture
def server_on():
    servers = []

    def make(deployment):
        servers.append(Server(deployment))
        return servers[-1]

    yield make
    for server in servers:
        server.engine.dispose()
