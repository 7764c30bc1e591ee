"""Gather the facts for the checks, within a deadline whatever hangs. No endpoint is read."""

import concurrent.futures
import dataclasses
import datetime
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from networking_calico import background
from networking_calico.config import EtcdSettings, Settings
from networking_calico.db import tables
from networking_calico.db.database import Database
from networking_calico.diagnosis import checks, exposure
from networking_calico.diagnosis.checks import Check, Health, Level
from networking_calico.drift.table import DriftTable
from networking_calico.errors import Error, UnavailableError
from networking_calico.etcd.client import Client
from networking_calico.etcd.refusals import DeniedError
from networking_calico.etcd.store import Store
from networking_calico.model.keys import Keyspace
from networking_calico.model.pairs import Relation, relate
from networking_calico.pending.table import Overview, PendingTable
from networking_calico.recovery import deaf_hosts, last_resync, sightings
from networking_calico.recovery.marker_row import MarkerRow, Side
from networking_calico.recovery.verdicts import WRITABLE, Judge
from networking_calico.sources import statuses

T = TypeVar("T")

DEADLINE_SECONDS = 6

_ETCD_TIMEOUT_SECONDS = 3
_DATABASE_CURE = "check that it is running, and [database] connection"


class _InBoth(NamedTuple):
    checks: list[Check]
    figures: dict[str, float]
    strays: list[str]  # the URLs that are out of step, while another is in step


class _InNeutron(NamedTuple):
    ports_by_host: Mapping[str, int]
    heartbeats: Mapping[str, datetime.datetime]
    work: Overview | None  # None without our tables
    last_resync: last_resync.LastResync | None


def examine(settings: Settings, database: Database) -> Health:
    deadline, keyspace = time.monotonic() + DEADLINE_SECONDS, settings.keyspace
    reading = background.start(_read_neutron, database, keyspace)
    each_alone = {
        url: dataclasses.replace(settings.etcd, urls=(url,), timeout=_ETCD_TIMEOUT_SECONDS)
        for url in settings.etcd.urls
    }
    probes = {url: background.start(_connect, etcd) for url, etcd in each_alone.items()}
    strangers = {
        url: background.start(exposure.open_urls, etcd) for url, etcd in each_alone.items()
    }
    members = {
        url: _result_or_error(deadline, probe, f"etcd at {url}") for url, probe in probes.items()
    }
    faults = {url: str(each) if isinstance(each, Error) else None for url, each in members.items()}
    clients = [each for each in members.values() if isinstance(each, Client)]
    answers = {url: fault is None for url, fault in faults.items()}

    in_neutron = _result_or_error(deadline, reading, "the database")
    if isinstance(in_neutron, Error):
        no_database = Check("database", Level.CRITICAL, str(in_neutron), _DATABASE_CURE)
        return Health((no_database, checks.members(faults)), {}, answers)

    found, strays = [], []
    figures = _figures_of(in_neutron)
    if clients:
        tried = [_result_or_error(deadline, strangers[url], url) for url in answers if answers[url]]
        found.append(checks.etcd_access([urls for urls in tried if not isinstance(urls, Error)]))
        reading_both = background.start(_examine_both, database, clients, settings, in_neutron)
        if isinstance(
            both := _result_or_error(deadline, reading_both, "the database or etcd"), Error
        ):
            found.append(Check("reading", Level.CRITICAL, str(both), "run this again"))
        else:
            found, figures, strays = found + both.checks, figures | both.figures, both.strays
    elif in_neutron.work:
        # With no etcd, the marker can't show whether a worker is up.
        found.append(checks.pending(in_neutron.work, worker_is_up=True))
    has_tables = in_neutron.work is not None
    found.append(checks.last_resync(in_neutron.last_resync) if has_tables else checks.no_tables())
    servers = Check("database", Level.OK, "it answers"), checks.members(faults, strays)
    return Health((*servers, *found), figures, answers | dict.fromkeys(strays, False))


def _result_or_error(deadline: float, future: Future[T], server: str) -> T | Error:
    try:
        return future.result(max(0, deadline - time.monotonic()))
    except concurrent.futures.TimeoutError:
        return UnavailableError(f"{server} did not answer within {DEADLINE_SECONDS} s")
    except Error as error:
        return error


def _connect(etcd: EtcdSettings) -> Client:
    """A client that has just served a read."""
    client = Client(etcd)
    Store(client).revision()
    return client


def _read_neutron(database: Database, keyspace: Keyspace) -> _InNeutron:
    with database.snapshot() as snapshot:
        hosts = statuses.count_vm_ports(snapshot), statuses.read_heartbeats(snapshot)
    if not database.has_tables(tables.OF_FORMAT_2):
        return _InNeutron(*hosts, None, None)
    return _InNeutron(
        *hosts, PendingTable(database).overview(), last_resync.read(database, keyspace)
    )


def _figures_of(in_neutron: _InNeutron) -> dict[str, float]:
    figures: dict[str, float] = {}
    if work := in_neutron.work:
        figures |= {"pending_changes": work.rows, "pending_oldest_seconds": work.oldest_age}
    if last := in_neutron.last_resync:
        figures["last_resync_timestamp_seconds"] = last.finished_at
    return figures


def _examine_both(
    database: Database, clients: list[Client], settings: Settings, in_neutron: _InNeutron
) -> _InBoth:
    keyspace = settings.keyspace
    state, seen = sightings.read_both_sides(MarkerRow(database, keyspace), clients, keyspace)
    finding = Judge(len(settings.etcd.urls)).judge(state, seen)
    strays = [
        each.client.urls[0]
        for each in seen
        if finding.relation is Relation.IN_STEP
        and relate(state.point, each.point) is not Relation.IN_STEP
    ]
    store = Store(finding.etcd.client)
    hosts = {*in_neutron.ports_by_host, *in_neutron.heartbeats}
    heartbeats = deaf_hosts.read_heartbeats(store, keyspace, hosts)
    found = [
        checks.alarms(_alarms(store.client)),
        checks.leader(finding.etcd.leader or None, heartbeats, in_neutron.heartbeats, time.time()),
        checks.silent_felix(in_neutron.ports_by_host, heartbeats),
    ]
    figures: dict[str, float] = {"silent_hosts": len(in_neutron.ports_by_host.keys() - heartbeats)}
    if in_neutron.work is not None:
        pair = checks.pair(finding)
        # With a wrong etcd, the difference between the two sides is no reset.
        expected = state if pair.level is Level.CRITICAL else finding.expected_state
        deaf = None
        if finding.verdict in WRITABLE:
            deaf = deaf_hosts.among(in_neutron.heartbeats, heartbeats, state)
            figures["deaf_hosts"] = len(deaf)
        work = checks.pending(in_neutron.work, worker_is_up=state.has_live_worker)
        if state.has_live_worker and work.cure and pair.cure:
            work = work._replace(cure="see the check 'pair'; changes are held until that is mended")
        found += [pair, checks.deaf_felix(deaf), checks.reset(expected), work]
        figures["unrepaired_reset"] = expected.unrepaired is not Side.NEITHER
    if state.now and not state.is_format_2:
        problems = DriftTable(database, keyspace).problems()
        may_compact = bool(settings.compaction_period)
        found.append(checks.drift(problems, state))
        found.append(checks.history(state.history_bytes, may_compact=may_compact))
        figures["wrong_keys"] = problems.overdue.total + problems.in_use.total + problems.kept.total
    return _InBoth(found, figures, strays)


def _alarms(client: Client) -> set[str] | None:
    try:
        errors = client.call("maintenance/status", {}).get("errors", ())
    except DeniedError:
        return None
    return {alarm for error in errors for alarm in re.findall(r"alarm:(\w+)", error)}
