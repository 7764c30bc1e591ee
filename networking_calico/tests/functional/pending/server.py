"""One Neutron process's pending work, stepped by the test."""

from networking_calico import wiring
from networking_calico.db import upgrade
from networking_calico.model.plan import Target
from networking_calico.pending.table import Caller, Lane, new_row
from networking_calico.pending.takers import Taker


class Server:
    """What one process of Neutron's has for pending work, on a Deployment."""

    def __init__(self, deployment):
        upgrade.upgrade_tables(deployment.database.engine)
        self._rows = deployment.database
        # A busy machine must not pass for a fault.
        patient = wiring.FOR_RESYNC._replace(etcd_retries=0, keystone=60)
        self.processor, _, self.marker = deployment.drivers_wiring().pending_work(patient)
        self.database, self.store = self.processor.backends.database, self.processor.backends.store
        self.engine, self.table = self.database.engine, self.processor.table
        self._takers = {share: Taker(self.processor, share, lambda: False) for share in Lane}

    def record(self, kind, *ids):
        """Do as a request's transaction does. Returns the rows for its hook."""
        rows = [new_row(Target(kind, each), delay=5)._replace(is_leased=True) for each in ids]
        rows = [row.made_by(Caller("req-1", "a-user", "a-project")) for row in rows]
        self.table.add(rows)
        return rows

    def hook(self, kind, *ids):
        return self.processor.process(self.record(kind, *ids))

    def work(self, share=Lane.SMALL, after=60):
        """Do as a worker does, once that many seconds have passed."""
        self._rows.execute("UPDATE calico_pending SET due_at = due_at - :after", after=after)
        self._takers[share].step()

    def rows(self):
        return self._rows.execute("SELECT * FROM calico_pending ORDER BY target")
