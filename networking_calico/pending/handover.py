"""Take over from the writers that have attempted a row before."""

import math
import threading
from collections import defaultdict
from collections.abc import Collection

import cachetools

from networking_calico import mirror
from networking_calico.mirror.object_type import Backends
from networking_calico.model.targets import KEY, Scope, Target, scope_of
from networking_calico.pending.rows import Row
from networking_calico.pending.table import PendingTable
from networking_calico.reconciler.scope import find_keys_of_ports, object_of

# Longer than a drain. This only frees the entries of rows that another server took.
_KEEP_SECONDS = 600


class Handover:
    """Covers all closing rows at once, or all rows, so a drain seldom lists the keys.

    Threads may share it.
    """

    def __init__(self, backends: Backends, table: PendingTable) -> None:
        self._backends = backends
        self._table = table
        self._lock = threading.Lock()
        # By a row's ID and attempts: its port's keys, if a writer may have left one unrecorded.
        self._keys: cachetools.TTLCache[tuple[str, int], Collection[str]] = cachetools.TTLCache(
            math.inf, _KEEP_SECONDS
        )

    def take_over(self, rows: Collection[Row]) -> Scope:
        """Stop those writers. Returns the keys that they may have left."""
        if not (attempted := [row for row in rows if row.attempts]):
            return Scope()
        with self._lock:
            known = [self._keys.pop((row.id, row.attempts), None) for row in attempted]
        if None not in known:
            return scope_of(KEY, (key for own in known for key in own or ()))

        others = self._table.attempted_and_due(only_closing=all(r.closes_for for r in attempted))
        found = self._fence_and_list([*attempted, *others])
        with self._lock:
            self._keys.update({(row.id, row.attempts): found[row] for row in others})
        return scope_of(KEY, (key for row in attempted for key in found[row]))

    def _fence_and_list(self, rows: Collection[Row]) -> dict[Row, Collection[str]]:
        # Raise the fence, so that an earlier writer's delayed creates fail. Then list the ports'
        # keys: if it died before its check, it may have left one that no row names.
        self._backends.store.raise_fence()
        in_doubt = {row: self._port_of(row.target) for row in rows if row.is_in_doubt}
        by_port = defaultdict(list)
        for key in find_keys_of_ports(self._backends, set(in_doubt.values()) - {""}):
            by_port[self._backends.keyspace.parse(key).owner].append(key)
        return {row: by_port.get(in_doubt.get(row, ""), ()) for row in rows}

    def _port_of(self, target: Target) -> str:
        keyspace = self._backends.keyspace
        if target.kind == KEY and keyspace.owns(target.id):
            object_type, object_id = object_of(target, keyspace)
            return object_id if object_type is mirror.PORTS else ""
        return target.id if target.kind == mirror.PORTS.target_kind else ""
