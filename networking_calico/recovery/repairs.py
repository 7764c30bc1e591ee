"""What a worker's resync and ``calico-resync`` share: how each is built, and what it records."""

import functools
import threading
from collections.abc import Callable

from networking_calico.errors import StoppedError
from networking_calico.mirror.object_type import Backends
from networking_calico.model.targets import Scope
from networking_calico.pending.precedence import UNLIMITED, Precedence
from networking_calico.pending.rows import new_row
from networking_calico.pending.table import PendingTable
from networking_calico.reconciler.outcome import Outcome
from networking_calico.recovery import last_resync, leftovers
from networking_calico.recovery.marker import Marker
from networking_calico.recovery.marker_row import Side, State
from networking_calico.resync.report import Report, Request
from networking_calico.resync.run import Resync
from networking_calico.resync.scan import Progress


def new_resync(
    backends: Backends,
    request: Request,
    stop: threading.Event,
    latest_state: Callable[[], State],
    progress: Progress = lambda *_: None,
    *,
    may_fork: bool = False,
) -> Resync:
    """``latest_state`` is first called after the resync's first request to etcd."""
    precedence = Precedence(backends, UNLIMITED)

    def before_opening(gaining: Scope, in_hand: Scope) -> Outcome:
        # Older tables don't say what closes traffic, and a backup's rows are not to be written.
        state = latest_state()
        has_rows = state.now and not state.is_format_2 and state.unrepaired is not Side.DATABASE
        return precedence(gaining, in_hand) if has_rows else Outcome()

    keep = functools.partial(leftovers.reason_to_keep, backends.database, backends.store.client)
    return Resync(
        backends, request, stop, keep, progress, may_fork=may_fork, before_opening=before_opening
    )


def record(
    backends: Backends, marker: Marker, occasion: str, before: State, report: Report
) -> State:
    """``before`` must have been read before the resync began. Returns the state afterwards.

    Every run is recorded, unless it was interrupted. One that ran to its end clears the resets
    that were known at its start, and the targets that it could not finish become pending rows.
    """
    database, keyspace = backends.database, backends.keyspace
    if isinstance(report.error, StoppedError):
        return before
    last_resync.record(database, keyspace, occasion, report.writes, report.error)
    # Where no driver of ours has ever run, nothing would take the rows or follow the marker.
    if not (report.ran_to_its_end and before.is_in_use):
        return before
    PendingTable(database).add([new_row(target) for target in report.retry])
    return marker.note_repaired(before.resets)
