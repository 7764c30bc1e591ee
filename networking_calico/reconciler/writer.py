"""Send changes to etcd, in an order in which an endpoint never lacks what it depends on."""

import itertools
from collections.abc import Iterable

from networking_calico import background, mirror
from networking_calico.errors import Error, StoppedError
from networking_calico.etcd.store import Store, Write
from networking_calico.model.keys import Kind
from networking_calico.model.plan import Action, Change
from networking_calico.reconciler.outcome import Miss, Outcome
from networking_calico.reconciler.stopwatch import WRITE, Stopwatch

# Enough to keep etcd busy, and few enough to leave room for hooks.
_BATCHES_UNDER_WAY = 2


def in_steps(changes: Iterable[Change]) -> list[list[Change]]:
    """Group changes into steps to run in turn: puts by kind, then deletes in the reverse order."""
    steps: dict[tuple[Kind, bool], list[Change]] = {
        **{(kind, False): [] for kind in mirror.KINDS},
        **{(kind, True): [] for kind in reversed(mirror.KINDS)},
    }
    for change in sorted(changes, key=lambda change: change.etcd_key.key):
        steps[change.etcd_key.kind, change.action is Action.DELETE].append(change)
    return [step for step in steps.values() if step]


def write(store: Store, changes: Iterable[Change], read_at: int, timed: Stopwatch) -> Outcome:
    """Make each change on condition that its key is as it was at revision ``read_at``.

    After an error no further batch is sent, but those under way are waited for.
    """
    steps = in_steps(changes)
    misses = {change.etcd_key.key: Miss.NOT_SENT for step in steps for change in step}
    errors: list[Error] = []
    for step in steps:
        writes = (
            Write(key.key, new, old.revision if old else 0, read_at=read_at)
            for _, key, old, new, _ in step
        )
        batches = itertools.takewhile(lambda _: not errors, store.batches(writes))
        with timed(mirror.TYPE_OF_KIND[step[0].etcd_key.kind], WRITE):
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
    results = [(change, misses.get(change.etcd_key.key)) for step in steps for change in step]
    return Outcome(
        changes=tuple(change for change, miss in results if not miss),
        missed=tuple((change, miss) for change, miss in results if miss),
        error=errors[0] if errors else None,
    )
