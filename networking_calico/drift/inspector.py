"""Compare keys with Neutron, and record which are wrong. This writes nothing to etcd."""

import threading
import time
from collections.abc import Collection, Iterable

from oslo_log import log

from networking_calico import mirror
from networking_calico.drift.table import DriftTable, KeyState
from networking_calico.mirror.object_type import Backends
from networking_calico.model import keys
from networking_calico.model.keys import EtcdKey
from networking_calico.model.plan import Action, Change
from networking_calico.model.targets import KEY, Scope, Target, ids_in, scope_of
from networking_calico.pending.table import PendingTable
from networking_calico.reconciler.reconciler import preview
from networking_calico.reconciler.stopwatch import Stopwatch
from networking_calico.resync import guard
from networking_calico.resync.pages import Work
from networking_calico.resync.scan import Scanner
from networking_calico.sources import relations

LOG = log.getLogger(__name__)


class Inspector:
    """``stop`` ends a scan between two pages."""

    def __init__(self, backends: Backends, stop: threading.Event) -> None:
        self._backends = backends
        self._stop = stop
        self._table = DriftTable(backends.database, backends.keyspace)
        self._pending = PendingTable(backends.database)

    def inspect(self, some_keys: Collection[str]) -> None:
        self._inspect(Work.of(scope_of(KEY, some_keys), self._backends.keyspace))

    def inspect_everything(self) -> None:
        scanner = Scanner(
            self._backends, Stopwatch(), self._stop, lambda *_: None, _keep, may_fork=False
        )
        found = scanner.scan()
        # A repair would create every key, which the guard keeps a resync from doing.
        if refusal := guard.wrong_region(found.totals):
            LOG.error("Calico driver ignores what its scan found: %s", refusal)
        else:
            self._inspect(found.work)
            self.inspect(keys.SETTINGS)

    def _inspect(self, work: Work) -> None:
        for page in work.sized_pages(self._backends):
            outcome = preview(self._backends, page)
            if outcome.error:
                raise outcome.error
            self._record(page, outcome.changes)
            # Under eventlet this lets the process's other threads run, the election's among them.
            time.sleep(0)

    def _record(self, page: Scope, changes: Collection[Change]) -> None:
        pending = self._pending_among([change.etcd_key for change in changes])
        wrong = [change for change in changes if change.etcd_key.key not in pending]
        found = dict.fromkeys(ids_in(page, KEY), KeyState.RIGHT)
        found |= dict.fromkeys(pending, KeyState.PENDING)
        found |= {change.etcd_key.key: KeyState.WRONG for change in wrong}
        unwanted = [change.etcd_key for change in wrong if change.action is Action.DELETE]
        self._table.note(found, self._orphans_among(unwanted))

    def _pending_among(self, some_keys: Iterable[EtcdKey]) -> set[str]:
        targets = {
            each.key: (mirror.TYPE_OF_KIND[each.kind].target(each.owner), Target(KEY, each.key))
            for each in some_keys
        }
        rows = self._pending.rows_of({target for own in targets.values() for target in own})
        waiting = {row.target for row in rows}
        return {key for key, own in targets.items() if waiting.intersection(own)}

    def _orphans_among(self, some_keys: Collection[EtcdKey]) -> set[str]:
        orphans: set[str] = set()
        for object_type in mirror.TYPES:
            if own := [each for each in some_keys if each.kind in object_type.kinds]:
                with self._backends.database.snapshot() as snapshot:
                    ids = {each.owner for each in own}
                    known = relations.existing(snapshot, object_type.table, ids)
                orphans.update(each.key for each in own if each.owner not in known)
        return orphans


def _keep() -> str:
    return "keys from before regions are not watched"
