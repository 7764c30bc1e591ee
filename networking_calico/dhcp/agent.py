"""The agent's loop: whenever etcd or a link changes, plan afresh, and make the host match."""

import contextlib
import dataclasses
import fcntl
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from oslo_log import log

from networking_calico.config.settings import Settings
from networking_calico.dhcp import dnsmasq, links
from networking_calico.dhcp.feed import PrefixFeed
from networking_calico.dhcp.guests import Guest, guests_of
from networking_calico.dhcp.heartbeat import HEARTBEAT_SECONDS, AgentHeartbeat
from networking_calico.dhcp.plan import Plan, plan
from networking_calico.dhcp.settings import AgentSettings
from networking_calico.etcd.client import Client
from networking_calico.etcd.store import Store
from networking_calico.model import felix, resources
from networking_calico.model.resources import Json
from networking_calico.util.errors import Error, InputError
from networking_calico.util.text import printable
from networking_calico.util.threads import Job

LOG = log.getLogger(__name__)

_MEMORY_FILE = "served.json"
# How soon a dnsmasq that has died is noticed.
_POLL_SECONDS = 1
# A watch whose connection has died silently is replaced after this long.
_WATCH_SECONDS = 30
_HEARTBEAT_TIMEOUT_SECONDS = 2
_LONGEST_BACK_OFF_SECONDS = 2


class Agent:
    """``folder`` is from ``own_folder``. It holds dnsmasq's files, and the keys last served.

    Those keys let an agent that starts while etcd is down or empty go on as before.
    """

    def __init__(self, settings: Settings, own: AgentSettings, folder: Path) -> None:
        self._own = own
        self._dnsmasqs = dnsmasq.Dnsmasqs(folder, own)
        self._has_changed = threading.Event()
        self._host = links.HostWatcher(self._has_changed.set)
        self._memory_file = folder / _MEMORY_FILE
        self._remembered: dict[str, Json] = {}
        with contextlib.suppress(FileNotFoundError):
            self._remembered = resources.decode(self._memory_file.read_bytes()) or {}

        def client(seconds: float) -> Client:
            timeout = min(settings.etcd.timeout, seconds)
            return Client(dataclasses.replace(settings.etcd, timeout=timeout), gate=None)

        keyspace, store = settings.keyspace, Store(client(_WATCH_SECONDS))
        prefixes = (keyspace.endpoint_prefix_of(own.host), keyspace.subnets.prefix)
        self._keys_in_use = set(self._remembered)
        self._endpoints, self._subnets = (
            PrefixFeed(
                store, first, second, self._remembered, self._is_in_use, self._has_changed.set
            )
            for first, second in (prefixes, prefixes[::-1])
        )
        key = felix.dhcp_heartbeat_key(keyspace, own.host)
        self._heartbeat = AgentHeartbeat(client(_HEARTBEAT_TIMEOUT_SECONDS), key)
        self._served: set[str] = set()
        self._reported: set[str] = set()
        # Until there is a plan, the dnsmasqs that an earlier agent has left are not touched.
        self._plan: Plan | None = None
        self._plans_problems: list[str] = []

    def run(self, stop: threading.Event) -> None:
        """Serve until ``stop`` is set. The dnsmasqs go on after that."""
        LOG.info("Serving the VMs of host %r", self._own.host)
        self._has_changed.set()
        for job in (
            Job("watch on links", self._host.follow, 0, _LONGEST_BACK_OFF_SECONDS),
            Job("watch on endpoints", self._endpoints.follow, 0, _LONGEST_BACK_OFF_SECONDS),
            Job("watch on subnets", self._subnets.follow, 0, _LONGEST_BACK_OFF_SECONDS),
            Job("DHCP heartbeat", self._heartbeat.beat, HEARTBEAT_SECONDS),
        ):
            job.start(stop.wait)
        Job("DHCP agent", self._step, 0, _LONGEST_BACK_OFF_SECONDS).run(stop.wait)
        with contextlib.suppress(Error):
            self._heartbeat.end()

    def _is_in_use(self, key: str) -> bool:
        return key in self._keys_in_use

    def _step(self) -> None:
        has_changed = self._has_changed.wait(_POLL_SECONDS)
        if has_changed:
            self._has_changed.clear()
        host, problems = self._host.now(), list[str]()
        try:
            has_read_etcd = self._endpoints.has_been_read and self._subnets.has_been_read
            if has_changed and (has_read_etcd or self._remembered):
                self._plan_afresh(host)
            if self._plan is None:
                return
            self._dnsmasqs.stop_unless(self._plan.servers, problems)
            links.set_addresses(host, self._plan.addresses, problems)
            self._dnsmasqs.start_missing(self._plan.servers, problems)
        except OSError as error:
            raise Error(str(error)) from None
        self._report([*self._plans_problems, *problems])

    def _plan_afresh(self, host: links.Host) -> None:
        endpoints, subnets, problems = self._endpoints.now(), self._subnets.now(), list[str]()
        guests = guests_of(endpoints, subnets, self._own.dns_domain, problems)
        self._plan = plan(guests.values(), host.taps, host.own_networks, self._own, problems)
        self._plans_problems = problems
        # Not before there is someone to serve: Calico's dnsmasqs are better than none.
        if self._plan.servers:
            _end_calicos_servers(host, self._own.state_path)
        self._log_changes({tap: guests[tap] for tap in guests if tap in self._plan.servers})
        in_use = {each.subnet.key for guest in guests.values() for each in guest.leases}
        self._keys_in_use = {*endpoints, *in_use}
        try:
            self._remember(endpoints | {key: subnets[key] for key in in_use})
        except OSError as error:
            problems.append(f"can't write {self._memory_file}: {error.strerror}")

    def _remember(self, values: dict[str, Json]) -> None:
        if values != self._remembered:
            draft = self._memory_file.with_suffix(".tmp")
            draft.write_bytes(resources.as_bytes(values))
            draft.replace(self._memory_file)
            self._remembered = values

    def _log_changes(self, guests: Mapping[str, Guest]) -> None:
        served = {
            f"port {guest.port_id} on {tap}: {', '.join(str(e.address) for e in guest.leases)}"
            for tap, guest in guests.items()
        }
        for each in sorted(self._served - served):
            LOG.info("No longer serving %s", printable(each))
        for each in sorted(served - self._served):
            LOG.info("Serving %s", printable(each))
        self._served = served

    def _report(self, problems: list[str]) -> None:
        """Log each problem once for as long as it lasts."""
        for problem in sorted(set(problems) - self._reported):
            LOG.warning("%s", printable(problem))
        self._reported = set(problems)


def _end_calicos_servers(host: links.Host, state_path: Path) -> None:
    """Calico's own agent leaves a link and a dnsmasq for each network when it stops."""
    for index, (name, _) in host.links.items():
        start_of_id = name.removeprefix(links.CALICOS_LINK_PREFIX)
        if start_of_id in (name, ""):
            continue
        for folder in state_path.glob("dhcp/*"):
            if folder.name.startswith(start_of_id):
                LOG.info("Taking network %s over from Calico's agent", folder.name)
                dnsmasq.stop(folder / "pid", started_with=folder)
                links.delete_link(index)


@contextlib.contextmanager
def own_folder(settings: AgentSettings) -> Iterator[Path]:
    """Make the agent's folders, and keep any other agent out."""
    folder = settings.state_path / "calico-dhcp"
    try:
        for each in filter(None, (folder, settings.log_folder)):
            each.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise InputError(f"can't write to {error.filename}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another calico-dhcp-agent is using {folder}; stop it first") from None
        yield folder


def clean_up(folder: Path) -> None:
    """Undo all that an agent has done on this host."""
    dnsmasq.stop_all(folder)
    (folder / _MEMORY_FILE).unlink(missing_ok=True)
    problems: list[str] = []
    links.set_addresses(links.read_host(), {}, problems)
    if problems:
        raise Error("; ".join(problems))
