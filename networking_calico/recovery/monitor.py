"""Keep the marker moving, and keep each reset in the log until it is dealt with."""

import threading

from oslo_log import log

from networking_calico.db.database import Database
from networking_calico.model.keys import Keyspace
from networking_calico.recovery import deaf_hosts, messages
from networking_calico.recovery.marker import ADVANCE_SECONDS, Marker, Side, State
from networking_calico.reminders import Reminders
from networking_calico.retry import repeat

LOG = log.getLogger(__name__)

STEP_SECONDS = 2

# Time for a server with ``recovery_resync = always`` to lease the repair.
_LEASE_WAIT_SECONDS = 6


class Monitor:
    """Every server runs one, so nothing depends on who holds the election key."""

    def __init__(self, marker: Marker, database: Database, keyspace: Keyspace) -> None:
        self._marker = marker
        self._database = database
        self._keyspace = keyspace
        self._reminders = Reminders()
        self._deaf: set[str] = set()
        self.has_checked = threading.Event()

    def run(self, stopping: threading.Event) -> None:
        def wait(pause: float) -> bool:
            # Cap the back-off: operators often wipe a failing etcd, and we must notice that soon.
            return stopping.wait(min(pause, STEP_SECONDS))

        repeat("check for resets", self.step, STEP_SECONDS, wait)

    def step(self) -> None:
        state = self._marker.record_any_reset()
        self.has_checked.set()
        if self._needs_an_operator(state) and self._reminders.is_due("unrepaired", state.resets):
            LOG.error("%s. %s", *messages.unrepaired(state))
        self._follow_restarts(state)
        if not state.revision or state.now - state.advanced_at >= ADVANCE_SECONDS:
            self._marker.advance(as_worker=True)

    def _needs_an_operator(self, state: State) -> bool:
        if state.unrepaired is not Side.ETCD:
            return state.unrepaired is Side.DATABASE
        is_unleased = state.claimed_until < state.now
        return is_unleased and state.now - state.noticed_at >= _LEASE_WAIT_SECONDS

    def _follow_restarts(self, state: State) -> None:
        deaf = deaf_hosts.find(self._database, self._marker.store, self._keyspace, state)
        if state.rewound_at and self._reminders.is_due("rewound", state.rewound_at):
            LOG.error(messages.restart_felix(state, deaf))
        elif deaf and deaf < self._deaf:
            LOG.warning("Of the hosts that must restart Felix, %s", messages.not_restarted(deaf))
        if state.rewound_at and not deaf:
            self._marker.note_felix_restarted(state)
        if self._deaf and not deaf:
            LOG.warning("Every Felix has restarted since etcd's history was rewound")
        self._deaf = deaf
