"""Keep the marker moving, and keep each reset in the log until it is dealt with."""

import threading

from oslo_log import log

from networking_calico.mirror.object_type import Backends
from networking_calico.recovery import deaf_hosts, messages
from networking_calico.recovery.marker import ADVANCE_SECONDS, Marker
from networking_calico.recovery.marker_row import Side, State
from networking_calico.recovery.verdicts import UNDECIDED, WRITABLE, Verdict
from networking_calico.reminders import Reminders
from networking_calico.retry import repeat

LOG = log.getLogger(__name__)

STEP_SECONDS = 2

# Time for a server with ``recovery_resync = always`` to lease the repair.
_LEASE_WAIT_SECONDS = 6
# How often to look for a deaf Felix that was cut off during the last rewind.
_LATE_HOSTS_SECONDS = 30


class Monitor:
    """Every server runs one, so nothing depends on who holds the election key."""

    def __init__(self, marker: Marker, backends: Backends) -> None:
        self._marker = marker
        self._backends = backends
        self._reminders = Reminders()
        self._late_hosts = Reminders(_LATE_HOSTS_SECONDS)
        self._deaf: set[str] = set()
        # As of the last check. Until then, a restored database's pending rows may still be there.
        self.may_write = False

    def run(self, stopping: threading.Event) -> None:
        def wait(pause: float) -> bool:
            # Cap the back-off: operators often wipe a failing etcd, and we must notice that soon.
            return stopping.wait(min(pause, STEP_SECONDS))

        repeat("check for resets", self.step, STEP_SECONDS, wait)

    def step(self) -> None:
        finding = self._marker.check()
        verdict, state = finding.verdict, finding.state
        self.may_write = verdict in WRITABLE
        if verdict is not Verdict.IN_STEP:
            self._marker.note_worker_is_up()
        elif abs(state.now - state.advanced_at) >= ADVANCE_SECONDS:  # The clock may step back.
            self._marker.advance(as_worker=True)

        if not self.may_write:
            if verdict not in UNDECIDED and self._reminders.is_due(verdict, state.pair_id):
                LOG.error("Calico driver writes nothing: %s. %s", *messages.unpaired(finding))
            return
        if self._needs_an_operator(state) and self._reminders.is_due("unrepaired", state.resets):
            LOG.error("%s. %s", *messages.unrepaired(state))
        if state.rewound_at or self._late_hosts.is_due():
            self._follow_restarts(state)

    def _needs_an_operator(self, state: State) -> bool:
        if state.unrepaired is not Side.ETCD:
            return state.unrepaired is Side.DATABASE
        is_unleased = state.claimed_until < state.now
        return is_unleased and state.now - state.noticed_at >= _LEASE_WAIT_SECONDS

    def _follow_restarts(self, state: State) -> None:
        backends = self._backends
        deaf = deaf_hosts.find(backends.database, backends.store, backends.keyspace, state)
        is_late_news = not state.rewound_at and deaf > self._deaf
        is_due = (state.rewound_at or deaf) and self._reminders.is_due(
            "rewound", state.latest_rewind
        )
        if is_due or is_late_news:
            LOG.error(messages.restart_felix(state, deaf))
        elif deaf and deaf < self._deaf:
            LOG.warning("Of the hosts that must restart Felix, %s", messages.not_restarted(deaf))
        if state.rewound_at and not deaf:
            self._marker.note_felix_restarted(state)
        if self._deaf and not deaf:
            LOG.warning("Every Felix has restarted since etcd's history was rewound")
        self._deaf = deaf
