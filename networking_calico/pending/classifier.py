"""Decide which of a batch's rows are reconciled now, and which are put back. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from networking_calico.mirror.ports import PORT
from networking_calico.model.targets import Scope, Target
from networking_calico.pending.table import LEASE_SECONDS, Row
from networking_calico.sources.objects import Size

# A change that is over either limit is large: neither an API call nor a small change waits for it.
_MOST_PORTS_WHEN_SMALL = 500
_MOST_BYTES_WHEN_SMALL = 32_000
# About one policy at etcd's limit. With more in one batch, other tenants' would have to wait.
_BYTES_PER_LARGE_BATCH = 1_500_000


class Classified(NamedTuple):
    """Each row of the batch is in ``kept`` or in ``replaced``."""

    kept: Sequence[Row]  # to reconcile now
    replaced: Sequence[Row]  # to delete, once the new rows are in the table
    new_for_now: Sequence[Row] = ()
    new_for_later: Sequence[Row] = ()


def split_off_large(
    rows: Sequence[Row], expansions: Mapping[Target, Scope], sizes: Mapping[Target, Size]
) -> Classified:
    """Replace each fan-out by rows for its objects, and put back what turns out to be large.

    Each object gets a row before its keys are written, so it is retried if the writer dies. A
    fan-out that adds no object is kept, so that the API call doesn't wait for its deletion.
    """
    by_target = {row.target: row for row in sorted(rows, key=lambda row: row.attempts)}
    objects = {
        target: expansions[target].difference(by_target) if target in expansions else {target}
        for target in by_target
    }
    large = _ports_of_large_requests(rows)
    fanned_out = 0
    for target, own in sorted(objects.items(), key=lambda item: len(item[1])):
        if target in expansions and own:
            fanned_out += len(own)
            if fanned_out > _MOST_PORTS_WHEN_SMALL:
                large.add(target)
        if sum(sizes[each].bytes for each in own if each in sizes) > _MOST_BYTES_WHEN_SMALL:
            large.add(target)

    small_fan_outs = {target for target in expansions if objects[target]} - large
    return Classified(
        kept=[row for row in rows if row.target not in large and row.target not in small_fan_outs],
        replaced=[row for row in rows if row.target in large or row.target in small_fan_outs],
        new_for_now=[
            by_target[target].renewed(target=each, is_leased=True, delay=LEASE_SECONDS)
            for target in small_fan_outs
            for each in objects[target]
        ],
        new_for_later=[
            by_target[target].renewed(target=each, large=True, delay=0)
            for target in large
            for each in objects[target]
        ],
    )


def pace(rows: Sequence[Row], sizes: Mapping[Target, Size], waits: Mapping[str, int]) -> Classified:
    """Put back the large rows whose project is over its budget, or that don't fit this batch."""
    taken: dict[Target, int] = {}
    kept, put_back = [], {}
    for row in rows:
        size = sizes.get(row.target)
        if size and size.project_id in waits:
            put_back[row] = row.renewed(delay=waits[size.project_id], last_error="")
        elif size and row.target not in taken and sum(taken.values()) > _BYTES_PER_LARGE_BATCH:
            put_back[row] = row.renewed(delay=0)
        else:
            taken[row.target] = size.bytes if size else 0
            kept.append(row)
    return Classified(kept, list(put_back), new_for_later=list(put_back.values()))


def _ports_of_large_requests(rows: Sequence[Row]) -> set[Target]:
    """The ports of requests that changed many at once, such as by deleting a SLAAC subnet."""
    direct = [row for row in rows if row.target.kind == PORT and row.request_id]
    counts = Counter(row.request_id for row in direct)
    return {row.target for row in direct if counts[row.request_id] > _MOST_PORTS_WHEN_SMALL}
