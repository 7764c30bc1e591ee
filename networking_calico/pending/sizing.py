"""Decide which of a batch's rows are reconciled now, and which are put back. No I/O.

Pick the rows of a batch that are to be reconciled now, and put the others back in the table.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import cachetools

from networking_calico import mirror
from networking_calico.mirror import ports
from networking_calico.mirror.object_type import Backends
from networking_calico.mirror.ports import PORT
from networking_calico.model.plan import KEY, Change, Scope, Target, ids_in, scope_of
from networking_calico.pending.log import BacklogLog
from networking_calico.pending.table import (
    LEASE_SECONDS,
    LONGEST_DELAY_SECONDS,
    PendingTable,
    Row,
    merged,
)
from networking_calico.reconciler.scope import estimate_sizes, expand

# A change that is over either limit is large: neither an API call nor a small change waits for it.
MOST_BYTES_WHEN_SMALL = 32_000
_MOST_PORTS_WHEN_SMALL = 500
# About one policy at etcd's limit. With more in one batch, other tenants' would have to wait.
_BYTES_PER_LARGE_BATCH = 1_500_000


class Classified(NamedTuple):
    """Each row of the batch is in ``kept`` or in ``replaced``."""

    kept: Sequence[Row]  # to reconcile now
    replaced: Sequence[Row]  # to delete, once the new rows are in the table
    new_for_now: Sequence[Row] = ()
    new_for_later: Sequence[Row] = ()


def split_off_large(
    rows: Sequence[Row], expansions: Mapping[Target, Scope], sizes: Mapping[Target, int]
) -> Classified:
    """Replace each fan-out by rows for its objects, and put back what turns out to be large.

    Each object gets a row before its keys are written, so it is retried if the writer dies. A
    fan-out that adds no object is kept, so that the API call doesn't wait for its deletion.
    """
    present = {row.target for row in rows}
    closing = {row.target for row in rows if row.closes_for}
    objects = {target: frozenset([target]) for target in present}
    for target, own in expansions.items():
        # An object's own row is not enough if it lacks the fan-out's priority.
        objects[target] = own if target in closing else own - present
    large = _ports_of_large_requests(rows)
    fanned_out = 0
    for target, own in sorted(objects.items(), key=lambda item: len(item[1])):
        if target in expansions and own:
            fanned_out += len(own)
            if fanned_out > _MOST_PORTS_WHEN_SMALL:
                large.add(target)
        if sum(sizes.get(each, 0) for each in own) > MOST_BYTES_WHEN_SMALL:
            large.add(target)

    small_fan_outs = {target for target in expansions if objects[target]} - large
    replaced = [row for row in rows if row.target in large or row.target in small_fan_outs]
    # Whoever attempted a fan-out wrote nothing before its objects had rows of their own.
    sources = [r._replace(attempts=0) if r.target in expansions else r for r in merged(replaced)]
    return Classified(
        kept=[row for row in rows if row.target not in large and row.target not in small_fan_outs],
        replaced=replaced,
        new_for_now=[
            row.renewed(target=each, is_leased=True, delay=LEASE_SECONDS)
            for row in sources
            if row.target in small_fan_outs
            for each in objects[row.target]
        ],
        new_for_later=[
            row.renewed(target=each, large=True, delay=0)
            for row in sources
            if row.target in large
            for each in objects[row.target]
        ],
    )


def fit_large_batch(
    rows: Sequence[Row], sizes: Mapping[Target, int], waits: Mapping[Target, int]
) -> Classified:
    """Put back the large values that have to wait that many seconds, or don't fit this batch."""
    taken: dict[Target, int] = {}
    kept, put_back = [], {}
    for row in rows:
        size = sizes.get(row.target, 0)
        if size > MOST_BYTES_WHEN_SMALL and row.target in waits:
            put_back[row] = row.renewed(delay=waits[row.target])
        elif size and row.target not in taken and sum(taken.values()) > _BYTES_PER_LARGE_BATCH:
            put_back[row] = row.renewed(delay=0)
        else:
            taken[row.target] = size
            kept.append(row)
    return Classified(kept, list(put_back), new_for_later=list(put_back.values()))


def _ports_of_large_requests(rows: Sequence[Row]) -> set[Target]:
    """The ports of requests that changed many at once, such as by deleting a SLAAC subnet."""
    direct = {(row.request_id, row.target) for row in rows if row.target.kind == PORT}
    counts = Counter(request_id for request_id, _ in direct if request_id)
    return {target for request_id, target in direct if counts[request_id] > _MOST_PORTS_WHEN_SMALL}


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
            if len(value or b"") > MOST_BYTES_WHEN_SMALL and not is_partial:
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
        return split_off_large(rows, expansions, sizes)

    def _fit_large_batch(self, rows: Sequence[Row]) -> Classified:
        sizes = estimate_sizes(self._backends, {row.target for row in rows})
        with self._lock:
            left = {each: self._free_at.get(each, 0) - time.monotonic() for each in sizes}
        waits = {target: math.ceil(seconds) for target, seconds in left.items() if seconds > 0}
        return fit_large_batch(rows, sizes, waits)
