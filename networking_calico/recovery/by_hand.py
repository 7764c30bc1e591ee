"""A resync that an operator runs."""

import contextlib

from oslo_log import log

from networking_calico.db import tables
from networking_calico.errors import Error
from networking_calico.mirror.object_type import Backends
from networking_calico.recovery import messages, repairs
from networking_calico.recovery.marker import Marker, State
from networking_calico.resync.report import Report, Request
from networking_calico.resync.run import Resync

LOG = log.getLogger(__name__)


def resync_by_hand(backends: Backends, request: Request, resync: Resync) -> Report:
    """A full resync is recorded in our tables, or the workers would go on reporting a reset.

    The command also runs where those tables don't exist, and as a user who may not write to them.
    """
    before = None
    if request.selection.everything and not request.dry_run:
        # The resync itself is about to report a server that can't be reached, or an interruption.
        with contextlib.suppress(Error, KeyboardInterrupt):
            if backends.database.has_tables(tables.OF_FORMAT_2):
                before = State()
                before = Marker(backends.database, backends.store, backends.keyspace).peek()
    report = resync.run()
    if before is None:
        return report
    try:
        after = repairs.record(backends, "command", before, report)
    except Error as error:
        if not report.error:
            LOG.warning("The resync is done, but can't be recorded for the workers: %s", error)
    else:
        if after.rewound_at and report.ran_to_its_end:
            LOG.error(messages.restart_felix(after))
    return report
