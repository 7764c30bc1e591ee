"""Keep the marker moving, and keep each reset in the log until it is dealt with."""

import threading
from collections.abc import Callable

from oslo_log import log

from networking_calico.reminders import Reminders
from networking_calico.resets import messages
from networking_calico.resets.marker import ADVANCE_SECONDS, Marker, Side, State

LOG = log.getLogger(__name__)

STEP_SECONDS = 2

# Time for a server with ``recovery_resync = always`` to claim the repair.
_CLAIM_WAIT_SECONDS = 6


class Monitor:
    """Every server runs one, so nothing depends on who holds the election key."""

    def __init__(self, marker: Marker, find_deaf_hosts: Callable[[State], set[str]]) -> None:
        self._marker = marker
        self._find_deaf_hosts = find_deaf_hosts
        self._reminders = Reminders()
        self._deaf: set[str] = set()
        self.has_checked = threading.Event()

    def step(self) -> None:
        state = self._marker.check()
        self.has_checked.set()
        if self._needs_an_operator(state) and self._reminders.is_due("unrepaired", state.resets):
            LOG.error("%s. %s", *messages.unrepaired(state))
        self._follow_restarts(state)
        if not state.revision or state.now - state.advanced_at >= ADVANCE_SECONDS:
            self._marker.advance(as_worker=True)

    def _needs_an_operator(self, state: State) -> bool:
        if state.unrepaired is not Side.ETCD:
            return state.unrepaired is Side.DATABASE
        is_unclaimed = state.claimed_until < state.now
        return is_unclaimed and state.now - state.noticed_at >= _CLAIM_WAIT_SECONDS

    def _follow_restarts(self, state: State) -> None:
        deaf = self._find_deaf_hosts(state) if state.rewound_at else set()
        if state.rewound_at and self._reminders.is_due("rewound", state.rewound_at):
            LOG.error(messages.restart_felix(state, deaf))
        elif deaf and deaf < self._deaf:
            LOG.warning("Of the hosts that must restart Felix, %s", messages.not_restarted(deaf))
        if state.rewound_at and not deaf:
            self._marker.note_felix_restarted(state)
        if self._deaf and not deaf:
            LOG.warning("Every Felix has restarted since etcd's history was rewound")
        self._deaf = deaf
