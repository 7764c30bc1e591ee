"""Pick the rows of a batch that are to be reconciled now, and put the others back in the table."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import cachetools

from networking_calico import mirror
from networking_calico.mirror import ports
from networking_calico.mirror.object_type import Backends
from networking_calico.model.plan import Change
from networking_calico.model.targets import KEY, Target, ids_in, scope_of
from networking_calico.pending import classifier
from networking_calico.pending.backlog_log import BacklogLog
from networking_calico.pending.classifier import Classified
from networking_calico.pending.rows import LONGEST_DELAY_SECONDS, Row
from networking_calico.pending.table import PendingTable
from networking_calico.reconciler.scope import estimate_sizes, expand


class Triage:
    """``settle`` puts rows back as failed. Threads may share one."""

    def __init__(
        self,
        backends: Backends,
        table: PendingTable,
        backlog_log: BacklogLog,
        settle: Callable[[Sequence[Row], Mapping[Target, str]], None],
    ) -> None:
        self._backends = backends
        self._table = table
        self._backlog_log = backlog_log
        self._settle = settle
        self._lock = threading.Lock()
        # A debounce: when this process may next rewrite each large value.
        self._free_at: cachetools.TTLCache[Target, float] = cachetools.TTLCache(
            math.inf, LONGEST_DELAY_SECONDS
        )

    def for_now(self, rows: Sequence[Row]) -> Sequence[Row]:
        rows = self._of_this_region(rows)
        if rows and rows[0].large:
            classified = self._fit_large_batch(rows)
        else:
            classified = self._split_off_large(self._unless_waiting_for_keystone(rows))
        self._table.add(classified.new_for_now)
        self._table.replace(classified.replaced, classified.new_for_later)
        return [*classified.new_for_now, *classified.kept]

    def note_written(self, changes: Iterable[Change]) -> None:
        for _, key, _, value, _, is_partial in changes:
            if len(value or b"") > classifier.MOST_BYTES_WHEN_SMALL and not is_partial:
                target = mirror.TYPE_OF_KIND[key.kind].target(key.owner)
                with self._lock:
                    self._free_at[target] = time.monotonic() + LONGEST_DELAY_SECONDS

    def _of_this_region(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Drop keys that were recorded under another ``openstack_region``. They are not ours."""
        keys = (row for row in rows if row.target.kind == KEY)
        if foreign := {row for row in keys if not self._backends.keyspace.owns(row.target.id)}:
            self._backlog_log.dropped_foreign_key(min(foreign).target.id)
            self._table.replace(foreign, ())
        return [row for row in rows if row not in foreign]

    def _unless_waiting_for_keystone(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Reading a project's ports is of no use until Keystone has answered for it."""
        project_ids = ids_in((row.target for row in rows), ports.OF_PROJECT)
        waiting = scope_of(ports.OF_PROJECT, self._backends.projects.lookup(project_ids).waiting)
        if waiting:
            own_rows = [row for row in rows if row.target in waiting]
            self._settle(own_rows, dict.fromkeys(waiting, ports.NO_KEYSTONE))
        return [row for row in rows if row.target not in waiting]

    def _split_off_large(self, rows: Sequence[Row]) -> Classified:
        targets = {row.target for row in rows}
        fan_outs = {target for target in targets if target.kind in mirror.FAN_OUT_KINDS}
        expansions = expand(self._backends, fan_outs)
        sizes = estimate_sizes(self._backends, targets.union(*expansions.values()))
        return classifier.split_off_large(rows, expansions, sizes)

    def _fit_large_batch(self, rows: Sequence[Row]) -> Classified:
        sizes = estimate_sizes(self._backends, {row.target for row in rows})
        with self._lock:
            left = {each: self._free_at.get(each, 0) - time.monotonic() for each in sizes}
        waits = {target: math.ceil(seconds) for target, seconds in left.items() if seconds > 0}
        return classifier.fit_large_batch(rows, sizes, waits)
