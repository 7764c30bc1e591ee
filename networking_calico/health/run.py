"""Where one check has found the cause of another's problem, point the symptom's cure at it.

A restart mends none of these causes, and while etcd is full it would lose the leader too.

The checks that compare the database with etcd, and those that need to know which etcd.

Run the checks side by side, within a deadline whatever hangs. No endpoint is read.
"""

import concurrent.futures
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from networking_calico.config.settings import EtcdSettings, Settings
from networking_calico.db.database import Database
from networking_calico.drift.table import DriftTable
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.health import calico, driver
from networking_calico.health.config import Review, check_files
from networking_calico.health.driver import Check, Health, InNeutron, Level
from networking_calico.health.etcd import (
    check_alarms,
    check_size,
    check_watch,
    fullest,
    open_urls,
    open_watch,
    read_alarms,
    read_size,
)
from networking_calico.pairing.monitor import deaf_hosts_among, read_heartbeats
from networking_calico.pairing.state import MarkerRow, Relation, Side, read_both_sides, relate
from networking_calico.pairing.verdicts import Judge
from networking_calico.util import threads
from networking_calico.util.errors import Error, UnavailableError

T = TypeVar("T")

DEADLINE_SECONDS = 6

_ETCD_TIMEOUT_SECONDS = 3
_DATABASE_CURE = "check that it is running, and [database] connection"


class Cause(NamedTuple):
    check: str
    symptoms: tuple[str, ...]
    why: str


REFUSING_DATABASE = Cause(
    "database", ("leader", "pending", "drift"), "the workers can't record anything"
)
ETCD_ALARM = Cause(
    "alarms", ("leader", "pending", "silent felix", "drift", "settings"), "etcd takes no write"
)
NO_WATCH = Cause("watch", ("leader", "drift"), "the leader hears of no change in etcd")
NOT_READY = Cause("settings", ("silent felix", "deaf felix"), "no Felix can start")
WRONG_ETCD = Cause("pair", ("leader",), "our workers don't lead on this etcd")
UNREPAIRED_RESET = Cause("reset", ("settings",), "the settings are not repaired")


def with_true_cures(checks: Iterable[Check], causes: Iterable[Cause]) -> Iterator[Check]:
    """Of several causes of one symptom, the first counts."""
    first_cause = {symptom: each for each in reversed(list(causes)) for symptom in each.symptoms}
    for check in checks:
        if check.level is not Level.OK and (cause := first_cause.get(check.name)):
            cure = f"see the check '{cause.check}' first; until that is mended, {cause.why}"
            yield check._replace(cure=cure)
        else:
            yield check


class InBoth(NamedTuple):
    checks: list[Check]
    figures: dict[str, float]
    causes: list[Cause]
    strays: list[str]  # the URLs that are out of step, while another is in step
    store: Store  # on the member that is nearest to the database


def examine_both(
    database: Database, clients: list[Client], settings: Settings, in_neutron: InNeutron
) -> InBoth:
    keyspace = settings.keyspace
    state, seen = read_both_sides(MarkerRow(database, keyspace), clients, keyspace)
    comparison = Judge(len(settings.etcd.urls)).judge(state, seen)
    strays = [
        each.client.urls[0]
        for each in seen
        if comparison.relation is Relation.IN_STEP
        and relate(state.point, each.point) is not Relation.IN_STEP
    ]
    store, leader = Store(comparison.etcd.client), comparison.etcd.leader or None
    hosts = {*in_neutron.ports_by_host, *in_neutron.heartbeats}
    heartbeats = read_heartbeats(store, keyspace, hosts)
    alarms = read_alarms(store.client)
    found = [
        check_alarms(alarms, is_being_written=state.has_live_worker),
        driver.leader(leader, heartbeats, in_neutron.heartbeats, time.time()),
        driver.silent_felix(in_neutron.ports_by_host, heartbeats),
    ]
    seen_causes = [ETCD_ALARM] if alarms else []
    figures: dict[str, float] = {"silent_hosts": len(in_neutron.ports_by_host.keys() - heartbeats)}
    is_wrong_etcd = False
    if in_neutron.work is not None:
        pair = driver.pair(comparison)
        is_wrong_etcd = pair.level is Level.CRITICAL
        if is_wrong_etcd:
            seen_causes.append(WRONG_ETCD)
        # With a wrong etcd, the difference between the two sides is no reset.
        expected = state if is_wrong_etcd else comparison.expected_state
        deaf = None
        if comparison.ruling.driver_writes:
            deaf = deaf_hosts_among(in_neutron.heartbeats, heartbeats, state)
            figures["deaf_hosts"] = len(deaf)
        work = driver.pending(
            in_neutron.work,
            worker_is_up=state.has_live_worker,
            leader=None if is_wrong_etcd else leader,
        )
        if state.has_live_worker and work.cure and pair.cure:
            work = work._replace(cure="see the check 'pair'; changes are held until that is mended")
        found += [pair, driver.deaf_felix(deaf), driver.reset(expected), work]
        figures["unrepaired_reset"] = expected.unrepaired is not Side.NEITHER
        if expected.unrepaired is not Side.NEITHER:
            seen_causes.append(UNREPAIRED_RESET)
    if in_neutron.work is not None and state.now and database.installed.is_current:
        problems = DriftTable(database, keyspace).problems()
        may_compact = bool(settings.compaction_period)
        found.append(driver.drift(problems, state))
        found.append(driver.history(state.history_bytes, may_compact=may_compact))
        figures["wrong_keys"] = problems.overdue.total + problems.in_use.total + problems.kept.total
    if not is_wrong_etcd:
        faults = calico.read_faults(store, in_neutron.ports_by_host)
        found.append(calico.check_settings(faults))
        if any(each.stops_felix for each in faults):
            seen_causes.append(NOT_READY)
    return InBoth(found, figures, seen_causes, strays, store)


def examine(settings: Settings, database: Database, files: Review | None = None) -> Health:
    """Without ``files``, the check ``configuration`` is left out."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    login = threads.start(files.keystone.log_in) if files and files.keystone else None
    health = _Examination(settings, database, deadline).run()
    if files is None:
        return health
    login_fault = _fault_of(_result_or_error(deadline, login, "Keystone")) if login else None
    return dataclasses.replace(health, checks=(*health.checks, check_files(files, login_fault)))


class _MemberProbe:
    """The questions to one endpoint of etcd. All are under way once this is made."""

    def __init__(self, etcd: EtcdSettings, url: str) -> None:
        alone = dataclasses.replace(etcd, urls=(url,), timeout=_ETCD_TIMEOUT_SECONDS)
        self.url = url
        self.client = threads.start(_connect, alone)
        self.open_urls = threads.start(open_urls, alone)
        self.watch = self._once_connected(open_watch)
        self.size = self._once_connected(read_size)

    def _once_connected(self, ask: Callable[[Client], T]) -> Future[T]:
        return threads.start(lambda: ask(self.client.result()))


class _Examination:
    """One run. It collects the checks, their figures, and the causes that they have seen."""

    def __init__(self, settings: Settings, database: Database, deadline: float) -> None:
        self._settings, self._database, self._deadline = settings, database, deadline
        self._checks: list[Check] = []
        self._figures: dict[str, float] = {}
        self._causes: list[Cause] = []
        self._strays: list[str] = []

    def run(self) -> Health:
        etcd = self._settings.etcd
        reading = threads.start(driver.read_neutron_side, self._database, self._settings.keyspace)
        probes = [_MemberProbe(etcd, url) for url in etcd.urls]
        members = {each.url: self._wait(each.client, f"etcd at {each.url}") for each in probes}
        faults = {url: _fault_of(each) for url, each in members.items()}
        clients = [each for each in members.values() if isinstance(each, Client)]
        answers = {url: fault is None for url, fault in faults.items()}

        in_neutron = self._wait(reading, "the database")
        if isinstance(in_neutron, Error):
            no_database = Check("database", Level.CRITICAL, str(in_neutron), _DATABASE_CURE)
            return Health((no_database, driver.members(faults)), {}, answers)

        database = driver.database(in_neutron.denial, is_read_only=in_neutron.is_read_only)
        if database.cure:
            self._causes.append(REFUSING_DATABASE)
        if clients:
            self._with_etcd([each for each in probes if answers[each.url]], clients, in_neutron)
        elif in_neutron.work:
            # With no etcd, the marker can't show whether a worker is up.
            self._checks.append(driver.pending(in_neutron.work, worker_is_up=True))
        self._of_database(in_neutron)
        found = (database, driver.members(faults, self._strays), *self._checks)
        return Health(
            tuple(with_true_cures(found, self._causes)),
            self._figures,
            answers | dict.fromkeys(self._strays, False),
        )

    def _of_database(self, in_neutron: InNeutron) -> None:
        self._figures |= driver.figures_of(in_neutron)
        total = sum(in_neutron.ports_by_host.values())
        self._checks.append(driver.vm_ports(in_neutron.failed_ports, total))
        if in_neutron.missing_tables:
            self._checks.append(driver.no_tables(in_neutron.missing_tables))
        else:
            self._checks.append(driver.last_resync(in_neutron.last_resync))

    def _with_etcd(
        self, serving: list[_MemberProbe], clients: list[Client], in_neutron: InNeutron
    ) -> None:
        reading = threads.start(examine_both, self._database, clients, self._settings, in_neutron)
        both = self._wait(reading, "the database or etcd")
        if isinstance(both, Error):
            found = [Check("reading", Level.CRITICAL, str(both), "run this again")]
        else:
            found = [*both.checks, self._policies(both.store)]
            self._figures |= both.figures
            self._causes += both.causes
            self._strays = both.strays
        self._of_members(serving)
        self._checks += found

    def _policies(self, store: Store) -> Check:
        reading = threads.start(calico.read_late_denials, store, self._settings.keyspace)
        if isinstance(late := self._wait(reading, "etcd"), Error):
            return Check("policies", Level.WARNING, f"not known: {late}", "run this again")
        return calico.check_late_denials(late)

    def _of_members(self, serving: list[_MemberProbe]) -> None:
        tried = (self._wait(each.open_urls, each.url) for each in serving)
        self._checks.append(driver.etcd_access([e for e in tried if not isinstance(e, Error)]))

        watches = {e.url: self._wait(e.watch, f"a watch on etcd at {e.url}") for e in serving}
        watch = check_watch({url: _fault_of(each) for url, each in watches.items()})
        self._checks.append(watch)
        if watch.level is Level.CRITICAL:
            self._causes.append(NO_WATCH)

        sizes = (self._wait(each.size, each.url) for each in serving)
        size = fullest([each for each in sizes if not isinstance(each, Error)])
        figures = {"etcd_size_bytes": size.used, "etcd_quota_bytes": size.quota}
        self._figures |= {name: value for name, value in figures.items() if value}
        # Once etcd has raised an alarm, that check speaks for it.
        if ETCD_ALARM not in self._causes:
            self._checks.append(check_size(size))

    def _wait(self, future: Future[T], server: str) -> T | Error:
        return _result_or_error(self._deadline, future, server)


def _result_or_error(deadline: float, future: Future[T], server: str) -> T | Error:
    try:
        return future.result(max(0, deadline - time.monotonic()))
    except concurrent.futures.TimeoutError:
        return UnavailableError(f"{server} did not answer within {DEADLINE_SECONDS} s")
    except Error as error:
        return error


def _fault_of(result: object) -> str | None:
    return str(result) if isinstance(result, Error) else None


def _connect(etcd: EtcdSettings) -> Client:
    """A client that has just served a read."""
    client = Client(etcd, gate=None)
    Store(client).revision()
    return client
