"""Start a resync, for Neutron or for an operator, and record how it ended.

Neutron runs a full resync by itself when it starts, and when etcd has lost writes.
"""

import dataclasses
import json
import logging
import threading

from oslo_log import log

from networking_calico.etcd.client import UnpairedError
from networking_calico.mirror.object_type import Backends
from networking_calico.model.plan import Notice
from networking_calico.pairing.commands import CommandGate
from networking_calico.pairing.marker import Marker
from networking_calico.pairing.monitor import find_deaf_hosts
from networking_calico.pairing.state import DatabaseState, Side
from networking_calico.pairing.verdicts import (
    Comparison,
    Needs,
    Verdict,
    describe_loss,
    describe_unrepaired,
    restart_felix,
)
from networking_calico.pending.table import PendingTable, new_row
from networking_calico.reconciler.outcome import ChangeLog
from networking_calico.resync import guard
from networking_calico.resync.report import Report, Request
from networking_calico.resync.run import Resync
from networking_calico.util.errors import Error, StoppedError
from networking_calico.util.threads import Job

LOG = log.getLogger(__name__)

_RENEW_LEASE_SECONDS = 20


def record_resync(
    backends: Backends, marker: Marker, occasion: str, before: DatabaseState, report: Report
) -> DatabaseState:
    """Record a full resync. ``before`` was read before it began; returns the state afterwards.

    Every run is recorded, unless it was interrupted. One that ran to its end clears the resets
    that were known at its start, and the targets that it could not finish become pending rows.
    """
    database, keyspace = backends.database, backends.keyspace
    if isinstance(report.error, StoppedError):
        return before
    guard.record_last_resync(database, keyspace, occasion, report.writes, report.error)
    # Where no driver of ours has ever run, nothing would take the rows or follow the marker.
    if not (report.ran_to_its_end and before.is_in_use):
        return before
    PendingTable(database).add([new_row(target) for target in report.retry])
    return marker.note_repaired(before.resets)


class AutoResyncs:
    """The resyncs that a worker runs unasked. Each step raises if it should be tried again."""

    def __init__(self, backends: Backends, marker: Marker, stopping: threading.Event) -> None:
        self._backends = backends
        self._marker = marker
        self._stopping = stopping
        # The value of ``resets`` when this server last took the lease, and last ended a resync.
        self._last_leased = self._last_ended = 0

    def start_up(self) -> None:
        state = self._marker.check().for_writing().state
        if state.unrepaired is Side.DATABASE:
            LOG.error("Startup resync skipped: %s. %s", *describe_unrepaired(state))
        else:
            self._lease_recovery(state)
            self._resync("Startup", state)

    def recover(self) -> None:
        state = self._marker.check().for_writing().state
        # Run one resync to its end for each reset. If the guard refused it, it would refuse again.
        if state.resets != self._last_ended and self._lease_recovery(state):
            self._resync("Recovery", state)

    def _lease_recovery(self, state: DatabaseState) -> bool:
        """Whether etcd has lost writes, and this server is the one to repair that."""
        if state.unrepaired is not Side.ETCD:
            return False
        if state.resets != self._last_leased and self._marker.row.lease_recovery():
            self._last_leased = state.resets
            LOG.error("%s. Running a full resync", describe_loss(state))
        return state.resets == self._last_leased

    def _resync(self, occasion: str, before: DatabaseState) -> None:
        has_ended = threading.Event()
        if before.unrepaired is Side.ETCD:
            # From here on a second loss is noticed, even while this resync runs.
            self._marker.advance()
            renew = self._marker.row.renew_lease
            Job("lease on the recovery", renew, _RENEW_LEASE_SECONDS).start(has_ended.wait)
        try:
            report = Resync(self._backends, self._marker, Request(), self._stopping).run()
        finally:
            has_ended.set()
        record_resync(self._backends, self._marker, occasion.lower(), before, report)
        is_final = report.ran_to_its_end or report.refused or isinstance(report.error, StoppedError)
        if report.error and not is_final:
            raise report.error
        self._last_ended = before.resets
        level = logging.ERROR if report.error else logging.INFO
        LOG.log(level, "%s resync result: %s", occasion, json.dumps(report.as_json()))


def resync_by_hand(backends: Backends, marker: Marker, gate: CommandGate, resync: Resync) -> Report:
    """Run the command's resync, and add what the gate found to its warnings.

    A full resync is recorded in our tables, or the workers would go on reporting a reset. That may
    fail: the command also runs where they don't exist, and as a user who may not write to them.
    """
    report = resync.run()
    for reason in filter(None, (_deaf_hosts_warning(backends, gate, report), gate.warning)):
        warning = Notice("region", backends.keyspace.namespace, reason)
        ChangeLog(backends.keyspace).warning(warning)
        report = dataclasses.replace(report, warnings=(warning, *report.warnings))

    request, verdicts = report.request, {each.verdict for each in gate.comparisons}
    is_another_etcd = Verdict.MOVING_HERE in verdicts or isinstance(report.error, UnpairedError)
    if request.dry_run or not request.selection.everything or is_another_etcd:
        return report
    try:
        after = _record(backends, marker, gate.comparisons, report)
    except Error as error:
        if not report.error:
            LOG.warning("The resync is done, but can't be recorded for the workers: %s", error)
    else:
        if after.rewound_at and report.ran_to_its_end:
            LOG.error(restart_felix(after))
    return report


def _deaf_hosts_warning(backends: Backends, gate: CommandGate, report: Report) -> str:
    """Name any deaf Felix in a preview, which would otherwise pass for a healthy cloud."""
    if report.error or not report.request.dry_run or not gate.comparisons:
        return ""
    state = gate.comparisons[-1].state
    try:
        deaf = find_deaf_hosts(backends.database, backends.store, backends.keyspace, state)
    except Error as error:
        return f"it is not known whether a Felix is deaf: {error}"
    return restart_felix(state, deaf) if deaf else ""


def _record(
    backends: Backends, marker: Marker, comparisons: list[Comparison], report: Report
) -> DatabaseState:
    before = DatabaseState()  # A blank state records the run, and leaves the marker alone.
    if not backends.database.installed.has_basics:
        return before
    if comparisons and backends.database.installed.is_current:
        before = comparisons[0].expected_state
        needs = comparisons[-1].ruling.command_needs
        if report.ran_to_its_end and needs in (Needs.ADOPTION, Needs.TAKE_OVER):
            before = marker.accept(comparisons[-1])
    return record_resync(backends, marker, "command", before, report)
