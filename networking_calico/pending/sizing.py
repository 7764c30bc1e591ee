"""Sort a batch of rows by size: which to reconcile now, and which to put back for later.

A change that fans out to many ports, or rewrites a large policy, must not delay an API call or
other tenants' small changes. It is put back as *large* rows, which have a thread of their own.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import cachetools

from networking_calico import mirror
from networking_calico.mirror.object_type import Backends
from networking_calico.mirror.ports import PORT
from networking_calico.model.plan import Change, Scope, Target
from networking_calico.pending.table import (
    LEASE_SECONDS,
    LONGEST_DELAY_SECONDS,
    Row,
    merged,
)
from networking_calico.reconciler.scope import estimate_sizes, expand

# A change that is over either limit is large: neither an API call nor a small change waits for it.
MOST_BYTES_WHEN_SMALL = 32_000
_MOST_PORTS_WHEN_SMALL = 500
# About one policy at etcd's limit. With more in one batch, other tenants' would have to wait.
BYTES_PER_LARGE_BATCH = 1_500_000


class Classified(NamedTuple):
    """What to do with a batch. Each of its rows is in ``kept`` or in ``replaced``."""

    kept: Sequence[Row]  # to reconcile now
    replaced: Sequence[Row]  # to delete, once the new rows are in the table
    new_for_now: Sequence[Row] = ()  # to add to the table, and reconcile now
    new_for_later: Sequence[Row] = ()  # to add to the table, for a worker


def classify(backends: Backends, rows: Sequence[Row], rewrites: "Rewrites") -> Classified:
    """Measure a batch in the database, and sort its rows. They are all large, or all small."""
    targets = {row.target for row in rows}
    if rows and rows[0].large:
        sizes = estimate_sizes(backends, targets)
        return fit_large_batch(rows, sizes, rewrites.waits(sizes))
    expansions = expand(backends, {each for each in targets if each.kind in mirror.FAN_OUT_KINDS})
    sizes = estimate_sizes(backends, targets.union(*expansions.values()))
    return split_off_large(rows, expansions, sizes)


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
        # Skip objects that have rows already, unless the fan-out closes traffic and theirs may not.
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
    # A fan-out's attempts don't pass on to its objects: nothing is written until those have rows.
    sources = [
        r._replace(attempts=0, accounted=0) if r.target in expansions else r
        for r in merged(replaced)
    ]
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
    """Limit a batch of large rows. Put back those in ``waits``, and those past its size limit."""
    taken: dict[Target, int] = {}
    kept, put_back = [], {}
    for row in rows:
        size = sizes.get(row.target, 0)
        if size > MOST_BYTES_WHEN_SMALL and row.target in waits:
            put_back[row] = row.renewed(delay=waits[row.target])
        elif size and row.target not in taken and sum(taken.values()) > BYTES_PER_LARGE_BATCH:
            put_back[row] = row.renewed(delay=-row.age)  # So it keeps its place.
        else:
            taken[row.target] = size
            kept.append(row)
    return Classified(kept, list(put_back), new_for_later=list(put_back.values()))


def _ports_of_large_requests(rows: Sequence[Row]) -> set[Target]:
    """The ports of requests that changed many at once, such as by deleting a SLAAC subnet."""
    direct = {(row.request_id, row.target) for row in rows if row.target.kind == PORT}
    counts = Counter(request_id for request_id, _ in direct if request_id)
    return {target for request_id, target in direct if counts[request_id] > _MOST_PORTS_WHEN_SMALL}


class Rewrites:
    """Remembers which large values this process has just written. Safe to share between threads.

    Each is rewritten at most once in ``LONGEST_DELAY_SECONDS``, so that a tenant who changes a huge
    group in a loop can't fill etcd's history.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._allowed_at: cachetools.TTLCache[Target, float] = cachetools.TTLCache(
            math.inf, LONGEST_DELAY_SECONDS
        )

    def note(self, changes: Iterable[Change]) -> None:
        for _, key, _, value, _, is_partial in changes:
            if len(value or b"") > MOST_BYTES_WHEN_SMALL and not is_partial:
                target = mirror.TYPE_OF_KIND[key.kind].target(key.owner)
                with self._lock:
                    self._allowed_at[target] = time.monotonic() + LONGEST_DELAY_SECONDS

    def waits(self, targets: Iterable[Target]) -> dict[Target, int]:
        """The seconds that each target has yet to wait, for those that must."""
        with self._lock:
            left = {each: self._allowed_at.get(each, 0) - time.monotonic() for each in targets}
        return {target: math.ceil(seconds) for target, seconds in left.items() if seconds > 0}
