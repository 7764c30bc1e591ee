"""A resync that an operator runs."""

import dataclasses

from oslo_log import log

from networking_calico.db import tables
from networking_calico.errors import Error
from networking_calico.etcd.gate import UnpairedError
from networking_calico.mirror.object_type import Backends
from networking_calico.model.notices import Notice
from networking_calico.reconciler.change_log import ChangeLog
from networking_calico.recovery import deaf_hosts, messages, repairs
from networking_calico.recovery.clearance import Clearance
from networking_calico.recovery.marker import Marker
from networking_calico.recovery.marker_row import State
from networking_calico.recovery.verdicts import NEEDS_TAKE_OVER, Finding, Verdict
from networking_calico.resync.report import Report
from networking_calico.resync.run import Resync

LOG = log.getLogger(__name__)

_TO_ACCEPT = (Verdict.DATABASE_RESTORED, *NEEDS_TAKE_OVER)


def resync_by_hand(
    backends: Backends, marker: Marker, clearance: Clearance, resync: Resync
) -> Report:
    """A full resync is recorded in our tables, or the workers would go on reporting a reset.

    The command also runs where those tables don't exist, and as a user who may not write to them.
    """
    report = resync.run()
    for reason in filter(
        None, (_deaf_hosts_warning(backends, clearance, report), clearance.warning)
    ):
        warning = Notice("region", backends.keyspace.namespace, reason)
        ChangeLog(backends.keyspace).warning(warning)
        report = dataclasses.replace(report, warnings=(warning, *report.warnings))

    request, verdicts = report.request, {each.verdict for each in clearance.findings}
    is_another_etcd = Verdict.KEPT_ELSEWHERE in verdicts or isinstance(report.error, UnpairedError)
    if request.dry_run or not request.selection.everything or is_another_etcd:
        return report
    try:
        after = _record(backends, marker, clearance.findings, report)
    except Error as error:
        if not report.error:
            LOG.warning("The resync is done, but can't be recorded for the workers: %s", error)
    else:
        if after.rewound_at and report.ran_to_its_end:
            LOG.error(messages.restart_felix(after))
    return report


def _deaf_hosts_warning(backends: Backends, clearance: Clearance, report: Report) -> str:
    """A clean preview would otherwise pass for a healthy cloud."""
    if report.error or not report.request.dry_run or not clearance.findings:
        return ""
    state = clearance.findings[-1].state
    try:
        deaf = deaf_hosts.find(backends.database, backends.store, backends.keyspace, state)
    except Error as error:
        return f"it is not known whether a Felix is deaf: {error}"
    return messages.restart_felix(state, deaf) if deaf else ""


def _record(backends: Backends, marker: Marker, findings: list[Finding], report: Report) -> State:
    before = State()  # With this, only the run itself is recorded.
    if not backends.database.has_tables(tables.OF_FORMAT_2):
        return before
    if findings and not findings[0].state.is_format_2:
        before = findings[0].expected_state
        if report.ran_to_its_end and findings[-1].verdict in _TO_ACCEPT:
            before = marker.accept(findings[-1])
    return repairs.record(backends, marker, "command", before, report)
