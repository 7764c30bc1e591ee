"""Record a full resync in our tables. The workers would otherwise go on reporting a reset."""

import contextlib

from oslo_log import log

from networking_calico.db import tables
from networking_calico.errors import Error, StoppedError
from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace
from networking_calico.resets import last_resync, messages
from networking_calico.resets.marker import Marker, Side, State
from networking_calico.resync.report import Report
from networking_calico.sources.database import Database

LOG = log.getLogger(__name__)


class Repair:
    """Make one before the resync, and ``record`` afterwards. Only the latter writes.

    The command also runs where no driver of ours ever has, and as a user with narrow rights.
    """

    def __init__(self, database: Database, store: Store, keyspace: Keyspace) -> None:
        self._database = database
        self._keyspace = keyspace
        self._marker = Marker(database, store, keyspace)
        self._has_tables, self._before = False, State()
        # The resync itself is about to report a server that can't be reached, or an interruption.
        with contextlib.suppress(Error, KeyboardInterrupt):
            self._has_tables = database.has_tables(tables.OF_FORMAT_2)
            if self._has_tables:
                self._before = self._marker.peek()

    @property
    def is_of_a_reset(self) -> bool:
        """If so, the resync must use nothing that was read before now."""
        return self._before.unrepaired is not Side.NEITHER

    def record(self, report: Report) -> None:
        if not self._has_tables or isinstance(report.error, StoppedError):
            return
        try:
            where = (self._database, self._keyspace)
            last_resync.record(*where, "command", report.writes, report.error)
            is_in_use = self._before.serial or self._before.resets
            if is_in_use and not report.error:
                state = self._marker.note_repaired(self._before.resets)
                if state.rewound_at:
                    LOG.error(messages.restart_felix(state))
        except Error as error:
            if not report.error:
                LOG.warning("The resync is done, but can't be recorded for the workers: %s", error)
