"""Whether a command may write to the etcd that its config names."""

import contextlib
import threading
import time

from networking_calico.db.database import Database
from networking_calico.etcd.client import Permit, UnpairedError
from networking_calico.pairing.marker import Marker
from networking_calico.pairing.state import Relation, Side
from networking_calico.pairing.verdicts import (
    FILLING,
    NEEDS_TAKE_OVER,
    READ_ONLY,
    UNDECIDED,
    UNRECORDED_LOSS,
    WATCH_SECONDS,
    Finding,
    Verdict,
    describe_unpaired,
    describe_unrepaired,
    still_alive,
)
from networking_calico.util.errors import Error, StoppedError

_POLL_SECONDS = 0.5
_NEVER_CLEARED = (Verdict.STRAY, Verdict.LED_BY_ANOTHER)


class Clearance:
    """``permit`` suits a ``Gate``. It may take ``WATCH_SECONDS`` or twice that."""

    def __init__(
        self,
        marker: Marker,
        database: Database,
        stop: threading.Event,
        *,
        only_reads: bool,
        take_over: bool = False,
    ) -> None:
        self._marker = marker
        self._database = database
        self._stop = stop
        self._only_reads = only_reads
        self._take_over = take_over
        self.findings: list[Finding] = []  # one for each permit that was given
        self.warning = ""  # what is amiss, although a permit was given

    def permit(self) -> Permit:
        finding = self._marker.look()
        while finding.verdict in UNDECIDED:
            finding = self._look_again()
        refusal = self._refusal(finding)
        if refusal and not self._only_reads:
            if finding.verdict is Verdict.COPY:
                # The database may be read-only, or lack our tables. The refusal matters more.
                with contextlib.suppress(Error):
                    self._marker.remember_copy(finding)
            raise UnpairedError(refusal)
        self.findings.append(finding)
        self.warning = refusal or _warning(finding) or self.warning
        if self._only_reads and finding.verdict is Verdict.ETCD_RESET and finding.state.revision:
            self.warning = self.warning or UNRECORDED_LOSS
        permit = self._marker.permit_for(finding)
        return permit._replace(marker_may_move=True) if self._only_reads else permit

    def _refusal(self, finding: Finding) -> str:
        verdict = finding.verdict
        if verdict in NEEDS_TAKE_OVER and self._take_over:
            if alive := self._live_neutron(finding):
                return still_alive(alive)
        elif verdict in (*NEEDS_TAKE_OVER, *_NEVER_CLEARED) or (
            verdict is Verdict.KEPT_ELSEWHERE and finding.relation is not Relation.ETCD_BEHIND
        ):
            return ". ".join(describe_unpaired(finding))
        return READ_ONLY if self._database.is_read_only() else ""

    def _live_neutron(self, first: Finding) -> str:
        """Who advances the marker or holds the lead. Our own workers do neither."""
        if not (first.etcd.point.revision or first.etcd.election):
            return ""
        until = time.monotonic() + WATCH_SECONDS
        while time.monotonic() < until:
            now = self._look_again()
            has_renewed = now.etcd.election not in (None, first.etcd.election)
            if has_renewed or now.etcd.point != first.etcd.point:
                return now.etcd.leader or now.other_neutron
        return ""

    def _look_again(self) -> Finding:
        if self._stop.wait(_POLL_SECONDS):
            raise StoppedError
        return self._marker.look()


def _warning(finding: Finding) -> str:
    if finding.verdict is Verdict.KEPT_ELSEWHERE:
        return FILLING
    if finding.verdict in NEEDS_TAKE_OVER:
        return describe_unpaired(finding)[0]
    state = finding.expected_state
    return describe_unrepaired(state)[0] if state.unrepaired is Side.DATABASE else ""
