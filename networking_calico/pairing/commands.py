"""The gate of a command: decide whether it may write to the etcd that its config names."""

import contextlib
import threading
import time

from networking_calico.db.database import Database
from networking_calico.etcd.client import Gate, Permit, UnpairedError
from networking_calico.model.keys import Keyspace
from networking_calico.pairing.marker import Marker
from networking_calico.pairing.state import Side
from networking_calico.pairing.verdicts import (
    WATCH_SECONDS,
    Comparison,
    Needs,
    Verdict,
    describe_unrepaired,
    still_alive,
)
from networking_calico.util.errors import Error, StoppedError

_POLL_SECONDS = 0.5
# A verdict takes 20 s at most, unless the sides keep changing.
_LONGEST_WAIT_SECONDS = 60

_READ_ONLY = (
    "[database] connection names a read-only server, such as a replica, whose data may be old. "
    "Name the primary"
)
_FILLING = (
    "Neutron's workers are keeping another etcd in step, so this one gets no later changes until "
    "all of them have been moved to it"
)
_UNRECORDED_LOSS = (
    "etcd has lost writes, and no worker has recorded that yet, so it is not known whether Felix "
    "must be restarted"
)


class CommandGate(Gate):
    """Decides whether a command may write to this etcd. It may watch etcd for 20 s first.

    A command that ``only_reads`` is always let through, and gets the objection as a ``warning``.
    """

    def __init__(
        self,
        marker: Marker,
        database: Database,
        keyspace: Keyspace,
        stop: threading.Event,
        *,
        only_reads: bool,
        take_over: bool = False,
    ) -> None:
        super().__init__(self._decide)
        self._marker = marker
        self._database = database
        self._keyspace = keyspace
        self._stop = stop
        self._only_reads = only_reads
        self._take_over = take_over
        self.comparisons: list[Comparison] = []  # one for each permit that was given
        self.warning = ""  # what is amiss, although a permit was given

    def _decide(self) -> Permit:
        comparison, until = self._marker.compare(), time.monotonic() + _LONGEST_WAIT_SECONDS
        while comparison.ruling.command_needs is Needs.TIME and time.monotonic() < until:
            comparison = self._compare_again()
        refusal = self._refusal(comparison)
        if refusal and not self._only_reads:
            if comparison.verdict is Verdict.COPY:
                # The database may be read-only, or lack our tables. The refusal matters more.
                with contextlib.suppress(Error):
                    self._marker.remember_copy(comparison)
            raise UnpairedError(refusal)
        self.comparisons.append(comparison)
        self.warning = refusal or _warning(comparison) or self.warning
        permit = comparison.permit(self._keyspace)
        if not self._only_reads:
            return permit
        if comparison.verdict is Verdict.ETCD_RESET and comparison.state.revision:
            self.warning = self.warning or _UNRECORDED_LOSS
        return permit._replace(marker_may_move=True)

    def _refusal(self, comparison: Comparison) -> str:
        needs = comparison.ruling.command_needs
        if needs in (Needs.TIME, Needs.CURE) or (needs is Needs.TAKE_OVER and not self._take_over):
            return comparison.refusal
        if needs is Needs.TAKE_OVER and (alive := self._live_neutron(comparison)):
            return still_alive(alive)
        return _READ_ONLY if self._database.is_read_only() else ""

    def _live_neutron(self, first: Comparison) -> str:
        """Watch etcd, and name any Neutron that advances its marker or renews the lead there.

        It can't be one of our own workers: under this verdict they do neither.
        """
        if not (first.etcd.point.revision or first.etcd.sign_of_life.revision):
            return ""
        until = time.monotonic() + WATCH_SECONDS
        while time.monotonic() < until:
            now = self._compare_again()
            sign = now.etcd.sign_of_life
            if sign.revision > first.etcd.sign_of_life.revision:
                return sign.value.decode(errors="replace")
            if now.etcd.point != first.etcd.point:
                return now.etcd.leader or now.other_neutron
        return ""

    def _compare_again(self) -> Comparison:
        if self._stop.wait(_POLL_SECONDS):
            raise StoppedError
        return self._marker.compare()


def _warning(comparison: Comparison) -> str:
    if comparison.verdict is Verdict.MOVING_HERE:
        return _FILLING
    if comparison.ruling.command_needs is Needs.TAKE_OVER:
        return comparison.problem
    state = comparison.expected_state
    return describe_unrepaired(state)[0] if state.unrepaired is Side.DATABASE else ""
