"""What a full resync leaves on record, whether a worker or ``calico-resync`` has run it."""

from networking_calico.errors import StoppedError
from networking_calico.mirror.object_type import Backends
from networking_calico.pending.table import PendingTable, new_row
from networking_calico.recovery import last_resync
from networking_calico.recovery.marker import Marker
from networking_calico.recovery.marker_row import State
from networking_calico.resync.report import Report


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
