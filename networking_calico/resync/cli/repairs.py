"""Tell the workers that a full resync has repaired a reset. They would go on reporting it."""

import contextlib
from collections.abc import Callable

import sqlalchemy as sa
from oslo_db import exception as db_exception
from oslo_log import log

from networking_calico.db import tables
from networking_calico.errors import Error
from networking_calico.resets import messages
from networking_calico.resets.marker import Marker

LOG = log.getLogger(__name__)


def prepare(engine: "sa.Engine", marker: Marker) -> Callable[[], None]:
    """Call this before the resync, and what it returns if that succeeds. Only the latter writes.

    The command also runs where no driver of ours ever has, and as a user with narrow rights.
    """
    resets = None
    # The resync itself is about to report a server that can't be reached.
    with contextlib.suppress(Error, sa.exc.SQLAlchemyError, db_exception.DBError):
        if sa.inspect(engine).has_table(tables.markers.name):
            resets = marker.resets_so_far()

    def note_repaired() -> None:
        if resets is None:
            return
        try:
            state = marker.note_repaired(resets)
        except Error as error:
            LOG.warning("The resync is done, but can't be recorded for the workers: %s", error)
            return
        if state.rewound_at:
            LOG.error(messages.restart_felix(state))

    return note_repaired
