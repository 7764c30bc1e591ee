"""Send changes to etcd, in an order in which an endpoint never lacks what it depends on."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from networking_calico import background
from networking_calico.errors import Error, StoppedError
from networking_calico.etcd.store import Store, Write
from networking_calico.resync import timing
from networking_calico.resync.plan import Change, in_steps
from networking_calico.resync.scope import PHASE_OF

# Enough to keep etcd busy, and few enough to leave room for hooks.
_BATCHES_UNDER_WAY = 2


class Written(NamedTuple):
    """After an error, a change that is in none of the three was never sent."""

    changes: tuple[Change, ...]
    lost: tuple[Change, ...]
    failed: tuple[Change, ...]
    error: Error | None
    spans: tuple[timing.Span, ...]


def write(store: Store, changes: Iterable[Change], read_at: int) -> Written:
    """Make each change on condition that its key is as it was at revision ``read_at``.

    After an error no batch is begun, but those under way are still accounted for.
    """
    done: list[Change] = []
    lost: list[Change] = []
    failed: list[Change] = []
    errors: list[Error] = []
    timed = timing.Stopwatch()
    for step in itertools.takewhile(lambda _: not errors, in_steps(changes)):
        by_key = {change.etcd_key.key: change for change in step}
        writes = (
            Write(key, change.new, change.old.revision if change.old else 0, read_at=read_at)
            for key, change in by_key.items()
        )
        batches = itertools.takewhile(lambda _: not errors, store.batches(writes))
        with timed(PHASE_OF[step[0].etcd_key.kind], timing.WRITE):
            for batch, commit in background.overlap(store.commit_each, batches, _BATCHES_UNDER_WAY):
                try:
                    keys = commit.result()
                except Error as error:
                    errors.append(error)
                    if not isinstance(error, StoppedError):
                        failed += (by_key[each.key] for each in batch)
                    continue
                for each in batch:
                    (done if each.key in keys else lost).append(by_key[each.key])
    return Written(tuple(done), tuple(lost), tuple(failed), next(iter(errors), None), timed.spans)
