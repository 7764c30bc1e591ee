"""Send changes to etcd, a step at a time."""

import itertools
from collections.abc import Sequence

from networking_calico import background, mirror
from networking_calico.errors import Error, StoppedError
from networking_calico.etcd.store import Store, Write
from networking_calico.model.order import Step
from networking_calico.reconciler.outcome import Miss, Outcome
from networking_calico.reconciler.stopwatch import WRITE, Stopwatch

# Enough to keep etcd busy, and few enough to leave room for hooks.
_BATCHES_UNDER_WAY = 2


def write(store: Store, steps: Sequence[Step], read_at: int, timed: Stopwatch) -> Outcome:
    """Make each change on condition that its key is as it was at revision ``read_at``.

    After an error no further batch is sent, but those under way are waited for.
    """
    changes = [change for step in steps for change in step.changes]
    misses = {change.etcd_key.key: Miss.NOT_SENT for change in changes}
    errors: list[Error] = []
    for step in steps:
        writes = (
            Write(each.etcd_key.key, each.new, each.old.revision if each.old else 0, 0, read_at)
            for each in step.changes
        )
        batches = itertools.takewhile(lambda _: not errors, store.batches(writes))
        with timed(mirror.TYPE_OF_KIND[step.changes[0].etcd_key.kind], WRITE):
            for batch, commit in background.overlap(store.commit_each, batches, _BATCHES_UNDER_WAY):
                try:
                    written, miss = commit.result(), Miss.LOST_RACE
                except Error as error:
                    errors.append(error)
                    written = set()
                    miss = Miss.NOT_SENT if isinstance(error, StoppedError) else Miss.FAILED
                misses |= {each.key: miss for each in batch}
                for key in written:
                    del misses[key]
        if step.closes and any(each.etcd_key.key in misses for each in step.changes):
            break
    results = [(change, misses.get(change.etcd_key.key)) for change in changes]
    return Outcome(
        changes=tuple(change for change, miss in results if not miss),
        missed=tuple((change, miss) for change, miss in results if miss),
        error=errors[0] if errors else None,
    )
