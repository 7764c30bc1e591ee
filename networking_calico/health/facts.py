"""Read all that ``status`` judges: side by side, and within one deadline whatever hangs.

Endpoints are read only for an operator's policy that could cut VMs off, and only for a short time.
Otherwise the cost doesn't grow with the cloud.
"""

import concurrent.futures
import contextlib
import dataclasses
import datetime
import enum
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import field, replace
from typing import TypeVar

from networking_calico.config.settings import EtcdSettings, Settings
from networking_calico.db.database import Database
from networking_calico.drift.table import DriftTable, Problems
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.health import calico, etcd
from networking_calico.health.config import Review
from networking_calico.model import felix
from networking_calico.model.felix import Heartbeat
from networking_calico.pairing.monitor import (
    deaf_hosts_among,
    hosts_with_dhcp_agent,
    read_heartbeats,
)
from networking_calico.pairing.state import (
    DatabaseState,
    MarkerRow,
    Relation,
    read_both_sides,
    relate,
)
from networking_calico.pairing.verdicts import Comparison, Judge
from networking_calico.pending.table import Overview, PendingTable
from networking_calico.resync import guard
from networking_calico.sources import statuses, unsupported
from networking_calico.util import threads
from networking_calico.util.errors import Error, UnavailableError

T = TypeVar("T")

DEADLINE_SECONDS = 6

_ETCD_TIMEOUT_SECONDS = 3


class Source(enum.Flag):
    """What facts come from."""

    NONE = 0
    FILES = enum.auto()  # the config files
    DATABASE = enum.auto()  # Neutron's own tables
    TABLES = enum.auto()  # ours, if none is missing
    MEMBERS = enum.auto()  # those of etcd's endpoints that serve
    BOTH = enum.auto()  # the marker's two sides, and then the member that is nearest the database
    DRIFT = enum.auto()  # what a leader has recorded


@dataclasses.dataclass(frozen=True)
class Facts:
    """A field keeps its default unless its source is in ``known``."""

    settings: Settings
    known: Source = Source.NONE
    # FILES
    files: Review = field(default_factory=lambda: Review([], None))
    login_fault: str | None = None
    # DATABASE
    database_fault: str | None = None
    ports_by_host: Mapping[str, int] = field(default_factory=dict)
    failed_ports: Sequence[statuses.FailedPorts] = ()
    heartbeats_in_neutron: Mapping[str, datetime.datetime] = field(default_factory=dict)
    without_effect: Mapping[str, int] = field(default_factory=dict)
    is_read_only: bool = False
    missing_tables: Sequence[str] = ()
    # TABLES
    work: Overview = field(default_factory=lambda: Overview(0, 0, ""))
    last_resync: guard.LastResync | None = None
    denial: str = ""  # how the server refuses our user's writes
    # MEMBERS; each fault is by URL, and None where there is none
    member_faults: Mapping[str, str | None] = field(default_factory=dict)
    watch_faults: Mapping[str, str | None] = field(default_factory=dict)
    open_urls: Sequence[set[str]] = ()
    size: etcd.Size = field(default_factory=lambda: etcd.Size(0, 0))
    # BOTH
    reading_fault: str | None = None
    compared: Comparison | None = None
    strays: Sequence[str] = ()  # the URLs that are out of step, while another is in step
    heartbeats: Mapping[str, Heartbeat] = field(default_factory=dict)
    hosts_with_dhcp: frozenset[str] = frozenset()
    alarms: set[str] | None = None
    bad_settings: Sequence[calico.Fault] = ()
    own_policies: calico.OwnPolicies | Error | None = None
    # DRIFT
    wrong_keys: Problems = field(default_factory=Problems)

    @property
    def comparison(self) -> Comparison:
        if self.compared is None:
            raise LookupError("this check needs Source.BOTH")
        return self.compared

    @property
    def resets(self) -> DatabaseState:
        """With a wrong etcd, the difference between the two sides is no reset."""
        return self.comparison.state if self.is_wrong_etcd else self.comparison.expected_state

    @property
    def deaf_hosts(self) -> set[str] | None:
        """None until the reset that may have caused some has been recorded."""
        if not self.comparison.ruling.driver_writes:
            return None
        return deaf_hosts_among(self.heartbeats_in_neutron, self.heartbeats, self.comparison.state)

    @property
    def hosts_dead_to_neutron(self) -> set[str]:
        """Of those with a heartbeat in etcd."""
        heard_at, limits = (
            self.heartbeats_in_neutron.get,
            (self.settings.agent_down_time, time.time()),
        )
        return {
            host for host in self.heartbeats if felix.is_dead_to_neutron(heard_at(host), *limits)
        }

    @property
    def hosts_without_dhcp(self) -> set[str]:
        return self.ports_by_host.keys() - self.hosts_with_dhcp

    @property
    def is_wrong_etcd(self) -> bool:
        return Source.TABLES | Source.BOTH in self.known and not self.comparison.ruling.all_clear


def gather(settings: Settings, database: Database, files: Review | None) -> Facts:
    deadline = time.monotonic() + DEADLINE_SECONDS

    def wait(future: Future[T], server: str) -> T | Error:
        try:
            return future.result(max(0, deadline - time.monotonic()))
        except concurrent.futures.TimeoutError:
            return UnavailableError(f"{server} did not answer within {DEADLINE_SECONDS} s")
        except Error as error:
            return error

    login = threads.start(files.keystone.log_in) if files and files.keystone else None
    in_database = threads.start(_with_database, Facts(settings), database)
    probes = [_Probe(settings.etcd, url) for url in settings.etcd.urls]
    members = {each: wait(each.client, f"etcd at {each.url}") for each in probes}
    serving = {probe: each for probe, each in members.items() if isinstance(each, Client)}

    if isinstance(facts := wait(in_database, "the database"), Error):
        facts = Facts(settings, database_fault=str(facts))
    elif serving:
        reading = threads.start(_with_both, facts, database, list(serving.values()))
        if isinstance(both := wait(reading, "the database or etcd"), Error):
            facts = replace(facts, reading_fault=str(both))
        else:
            store = Store(both.comparison.etcd.client)
            review = threads.start(calico.review_policies, store, settings.keyspace)
            facts = replace(both, own_policies=wait(review, "etcd"))
        watches = {each.url: wait(each.watch, f"a watch on etcd at {each.url}") for each in serving}
        facts = replace(
            facts,
            known=facts.known | Source.MEMBERS,
            open_urls=_successes(wait(each.open_urls, each.url) for each in serving),
            watch_faults={url: _fault_of(each) for url, each in watches.items()},
            size=etcd.fullest(_successes(wait(each.size, each.url) for each in serving)),
        )
    if files:
        fault = _fault_of(wait(login, "Keystone")) if login else None
        facts = replace(facts, known=facts.known | Source.FILES, files=files, login_fault=fault)
    return replace(facts, member_faults={p.url: _fault_of(each) for p, each in members.items()})


def _with_database(facts: Facts, database: Database) -> Facts:
    with database.snapshot() as snapshot:
        facts = replace(
            facts,
            known=Source.DATABASE,
            ports_by_host=statuses.count_vm_ports(snapshot),
            failed_ports=statuses.count_failed_vm_ports(snapshot),
            heartbeats_in_neutron=statuses.read_heartbeats(snapshot),
            without_effect=unsupported.count_all(snapshot),
        )
    facts = replace(facts, is_read_only=database.is_read_only())
    if database.installed.missing:
        return replace(facts, missing_tables=database.installed.missing)
    keyspace = facts.settings.keyspace
    # A monitor may run as a user who can only read, so ask only if the workers' writes stop.
    if not MarkerRow(database, keyspace).read().has_live_worker:
        with contextlib.suppress(UnavailableError):
            facts = replace(facts, denial=database.why_writes_are_denied())
    return replace(
        facts,
        known=facts.known | Source.TABLES,
        work=PendingTable(database).overview(),
        last_resync=guard.read_last_resync(database, keyspace),
    )


def _with_both(facts: Facts, database: Database, clients: list[Client]) -> Facts:
    keyspace = facts.settings.keyspace
    state, members = read_both_sides(MarkerRow(database, keyspace), clients, keyspace)
    compared = Judge(len(facts.settings.etcd.urls)).judge(state, members)
    astray = (each for each in members if relate(state.point, each.point) is not Relation.IN_STEP)
    store, hosts = Store(compared.etcd.client), {*facts.ports_by_host, *facts.heartbeats_in_neutron}
    facts = replace(
        facts,
        known=facts.known | Source.BOTH,
        compared=compared,
        strays=[each.client.urls[0] for each in astray if compared.relation is Relation.IN_STEP],
        heartbeats=read_heartbeats(store, keyspace, hosts),
        hosts_with_dhcp=frozenset(hosts_with_dhcp_agent(store, keyspace, hosts)),
        alarms=etcd.read_alarms(store.client),
    )
    if Source.TABLES in facts.known and state.now and database.installed.is_current:
        wrong_keys = DriftTable(database, keyspace).problems()
        facts = replace(facts, known=facts.known | Source.DRIFT, wrong_keys=wrong_keys)
    if facts.is_wrong_etcd:
        return facts
    return replace(facts, bad_settings=calico.read_faults(store, facts.ports_by_host))


class _Probe:
    """The questions to one endpoint of etcd. All are under way once this is made."""

    def __init__(self, settings: EtcdSettings, url: str) -> None:
        alone = replace(settings, urls=(url,), timeout=_ETCD_TIMEOUT_SECONDS)
        self.url = url
        self.client = threads.start(_connect, alone)
        self.open_urls = threads.start(etcd.open_urls, alone)
        self.watch = threads.start(lambda: etcd.open_watch(self.client.result()))
        self.size = threads.start(lambda: etcd.read_size(self.client.result()))


def _connect(settings: EtcdSettings) -> Client:
    """A client that has just served a read."""
    client = Client(settings, gate=None)
    Store(client).revision()
    return client


def _fault_of(result: object) -> str | None:
    return str(result) if isinstance(result, Error) else None


def _successes(results: Iterable[T | Error]) -> list[T]:
    return [each for each in results if not isinstance(each, Error)]
