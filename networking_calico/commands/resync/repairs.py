"""Record a full resync in our tables. The workers would otherwise go on reporting a reset."""

import contextlib
from collections.abc import Callable

from oslo_log import log

from networking_calico.db import tables
from networking_calico.errors import Error, StoppedError
from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace
from networking_calico.resets import last_resync, messages
from networking_calico.resets.marker import Marker, State
from networking_calico.resync.report import Report
from networking_calico.sources.database import Database

LOG = log.getLogger(__name__)


def prepare(database: Database, store: Store, keyspace: Keyspace) -> Callable[[Report], None]:
    """Call this before the resync, and what it returns afterwards. Only the latter writes.

    The command also runs where no driver of ours ever has, and as a user with narrow rights.
    """
    marker, has_tables, before = Marker(database, store, keyspace), False, State()
    # The resync itself is about to report a server that can't be reached, or an interruption.
    with contextlib.suppress(Error, KeyboardInterrupt):
        if has_tables := database.has_tables(tables.METADATA.tables):
            before = marker.peek()

    def record(report: Report) -> None:
        if not has_tables or isinstance(report.error, StoppedError):
            return
        try:
            last_resync.record(database, keyspace, "command", report.writes, report.error)
            is_in_use = before.serial or before.resets
            if (
                is_in_use
                and not report.error
                and (state := marker.note_repaired(before.resets)).rewound_at
            ):
                LOG.error(messages.restart_felix(state))
        except Error as error:
            if not report.error:
                LOG.warning("The resync is done, but can't be recorded for the workers: %s", error)

    return record
