"""The checks that compare the database with etcd, and those that need to know which etcd."""

import time
from typing import NamedTuple

from networking_calico.config import Settings
from networking_calico.db.database import Database
from networking_calico.diagnosis import calico_settings, causes, checks, etcd_health, host_checks
from networking_calico.diagnosis.checks import Check, Level
from networking_calico.diagnosis.neutron_side import InNeutron
from networking_calico.drift.table import DriftTable
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.model.pairs import Relation, relate
from networking_calico.recovery import deaf_hosts, sightings
from networking_calico.recovery.marker_row import MarkerRow, Side
from networking_calico.recovery.verdicts import WRITABLE, Judge


class InBoth(NamedTuple):
    checks: list[Check]
    figures: dict[str, float]
    causes: list[causes.Cause]
    strays: list[str]  # the URLs that are out of step, while another is in step
    store: Store  # on the member that is nearest to the database


def examine(
    database: Database, clients: list[Client], settings: Settings, in_neutron: InNeutron
) -> InBoth:
    keyspace = settings.keyspace
    state, seen = sightings.read_both_sides(MarkerRow(database, keyspace), clients, keyspace)
    finding = Judge(len(settings.etcd.urls)).judge(state, seen)
    strays = [
        each.client.urls[0]
        for each in seen
        if finding.relation is Relation.IN_STEP
        and relate(state.point, each.point) is not Relation.IN_STEP
    ]
    store, leader = Store(finding.etcd.client), finding.etcd.leader or None
    hosts = {*in_neutron.ports_by_host, *in_neutron.heartbeats}
    heartbeats = deaf_hosts.read_heartbeats(store, keyspace, hosts)
    alarms = etcd_health.read_alarms(store.client)
    found = [
        etcd_health.alarms(alarms, is_being_written=state.has_live_worker),
        checks.leader(leader, heartbeats, in_neutron.heartbeats, time.time()),
        host_checks.silent_felix(in_neutron.ports_by_host, heartbeats),
    ]
    seen_causes = [causes.ETCD_ALARM] if alarms else []
    figures: dict[str, float] = {"silent_hosts": len(in_neutron.ports_by_host.keys() - heartbeats)}
    is_wrong_etcd = False
    if in_neutron.work is not None:
        pair = checks.pair(finding)
        is_wrong_etcd = pair.level is Level.CRITICAL
        if is_wrong_etcd:
            seen_causes.append(causes.WRONG_ETCD)
        # With a wrong etcd, the difference between the two sides is no reset.
        expected = state if is_wrong_etcd else finding.expected_state
        deaf = None
        if finding.verdict in WRITABLE:
            deaf = deaf_hosts.among(in_neutron.heartbeats, heartbeats, state)
            figures["deaf_hosts"] = len(deaf)
        work = checks.pending(
            in_neutron.work,
            worker_is_up=state.has_live_worker,
            leader=None if is_wrong_etcd else leader,
        )
        if state.has_live_worker and work.cure and pair.cure:
            work = work._replace(cure="see the check 'pair'; changes are held until that is mended")
        found += [pair, checks.deaf_felix(deaf), checks.reset(expected), work]
        figures["unrepaired_reset"] = expected.unrepaired is not Side.NEITHER
        if expected.unrepaired is not Side.NEITHER:
            seen_causes.append(causes.UNREPAIRED_RESET)
    if in_neutron.work is not None and state.now and not state.is_format_2:
        problems = DriftTable(database, keyspace).problems()
        may_compact = bool(settings.compaction_period)
        found.append(checks.drift(problems, state))
        found.append(checks.history(state.history_bytes, may_compact=may_compact))
        figures["wrong_keys"] = problems.overdue.total + problems.in_use.total + problems.kept.total
    if not is_wrong_etcd:
        faults = calico_settings.read_faults(store, in_neutron.ports_by_host)
        found.append(calico_settings.check(faults))
        if any(each.stops_felix for each in faults):
            seen_causes.append(causes.NOT_READY)
    return InBoth(found, figures, seen_causes, strays, store)
