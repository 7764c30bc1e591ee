"""Run the checks side by side, within a deadline whatever hangs. No endpoint is read."""

import concurrent.futures
import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from networking_calico import background
from networking_calico.config import EtcdSettings, Settings
from networking_calico.db.database import Database
from networking_calico.diagnosis import (
    both_sides,
    causes,
    checks,
    config_files,
    etcd_health,
    exposure,
    host_checks,
    late_denials,
    neutron_side,
)
from networking_calico.diagnosis.checks import Check, Health, Level
from networking_calico.diagnosis.neutron_side import InNeutron
from networking_calico.errors import Error, UnavailableError
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store

T = TypeVar("T")

DEADLINE_SECONDS = 6

_ETCD_TIMEOUT_SECONDS = 3
_DATABASE_CURE = "check that it is running, and [database] connection"


def examine(
    settings: Settings, database: Database, files: config_files.Review | None = None
) -> Health:
    """Without ``files``, the check ``configuration`` is left out."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    login = background.start(files.keystone.log_in) if files and files.keystone else None
    health = _Examination(settings, database, deadline).run()
    if files is None:
        return health
    login_fault = _fault_of(_result_or_error(deadline, login, "Keystone")) if login else None
    return dataclasses.replace(
        health, checks=(*health.checks, config_files.check(files, login_fault))
    )


class _MemberProbe:
    """The questions to one endpoint of etcd. All are under way once this is made."""

    def __init__(self, etcd: EtcdSettings, url: str) -> None:
        alone = dataclasses.replace(etcd, urls=(url,), timeout=_ETCD_TIMEOUT_SECONDS)
        self.url = url
        self.client = background.start(_connect, alone)
        self.open_urls = background.start(exposure.open_urls, alone)
        self.watch = self._once_connected(etcd_health.open_watch)
        self.size = self._once_connected(etcd_health.read_size)

    def _once_connected(self, ask: Callable[[Client], T]) -> Future[T]:
        return background.start(lambda: ask(self.client.result()))


class _Examination:
    """One run. It collects the checks, their figures, and the causes that they have seen."""

    def __init__(self, settings: Settings, database: Database, deadline: float) -> None:
        self._settings, self._database, self._deadline = settings, database, deadline
        self._checks: list[Check] = []
        self._figures: dict[str, float] = {}
        self._causes: list[causes.Cause] = []
        self._strays: list[str] = []

    def run(self) -> Health:
        etcd = self._settings.etcd
        reading = background.start(neutron_side.read, self._database, self._settings.keyspace)
        probes = [_MemberProbe(etcd, url) for url in etcd.urls]
        members = {each.url: self._wait(each.client, f"etcd at {each.url}") for each in probes}
        faults = {url: _fault_of(each) for url, each in members.items()}
        clients = [each for each in members.values() if isinstance(each, Client)]
        answers = {url: fault is None for url, fault in faults.items()}

        in_neutron = self._wait(reading, "the database")
        if isinstance(in_neutron, Error):
            no_database = Check("database", Level.CRITICAL, str(in_neutron), _DATABASE_CURE)
            return Health((no_database, checks.members(faults)), {}, answers)

        database = checks.database(in_neutron.denial, is_read_only=in_neutron.is_read_only)
        if database.cure:
            self._causes.append(causes.REFUSING_DATABASE)
        if clients:
            self._with_etcd([each for each in probes if answers[each.url]], clients, in_neutron)
        elif in_neutron.work:
            # With no etcd, the marker can't show whether a worker is up.
            self._checks.append(checks.pending(in_neutron.work, worker_is_up=True))
        self._of_database(in_neutron)
        found = (database, checks.members(faults, self._strays), *self._checks)
        return Health(
            tuple(causes.with_true_cures(found, self._causes)),
            self._figures,
            answers | dict.fromkeys(self._strays, False),
        )

    def _of_database(self, in_neutron: InNeutron) -> None:
        self._figures |= neutron_side.figures_of(in_neutron)
        total = sum(in_neutron.ports_by_host.values())
        self._checks.append(host_checks.vm_ports(in_neutron.failed_ports, total))
        if in_neutron.missing_tables:
            self._checks.append(checks.no_tables(in_neutron.missing_tables))
        else:
            self._checks.append(checks.last_resync(in_neutron.last_resync))

    def _with_etcd(
        self, serving: list[_MemberProbe], clients: list[Client], in_neutron: InNeutron
    ) -> None:
        reading = background.start(
            both_sides.examine, self._database, clients, self._settings, in_neutron
        )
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
        reading = background.start(late_denials.read, store, self._settings.keyspace)
        if isinstance(late := self._wait(reading, "etcd"), Error):
            return Check("policies", Level.WARNING, f"not known: {late}", "run this again")
        return late_denials.check(late)

    def _of_members(self, serving: list[_MemberProbe]) -> None:
        tried = (self._wait(each.open_urls, each.url) for each in serving)
        self._checks.append(checks.etcd_access([e for e in tried if not isinstance(e, Error)]))

        watches = {e.url: self._wait(e.watch, f"a watch on etcd at {e.url}") for e in serving}
        watch = etcd_health.watch({url: _fault_of(each) for url, each in watches.items()})
        self._checks.append(watch)
        if watch.level is Level.CRITICAL:
            self._causes.append(causes.NO_WATCH)

        sizes = (self._wait(each.size, each.url) for each in serving)
        size = etcd_health.fullest([each for each in sizes if not isinstance(each, Error)])
        figures = {"etcd_size_bytes": size.used, "etcd_quota_bytes": size.quota}
        self._figures |= {name: value for name, value in figures.items() if value}
        # Once etcd has raised an alarm, that check speaks for it.
        if causes.ETCD_ALARM not in self._causes:
            self._checks.append(etcd_health.size(size))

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
    client = Client(etcd)
    Store(client).revision()
    return client
