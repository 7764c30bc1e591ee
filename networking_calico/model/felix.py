"""What Felix reports, and what that means for a port's status."""

import datetime
import math
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from networking_calico.model import resources
from networking_calico.model.keys import Keyspace

AGENT_TYPE = "Calico per-host agent (felix)"
ACTIVE, DOWN, ERROR = "ACTIVE", "DOWN", "ERROR"

_STATUSES = {"up": ACTIVE, "down": DOWN, "error": ERROR}
# Felix's reporting interval, plus time for us to store the report.
_NEXT_HEARTBEAT_SECONDS = 30 + 15
# PostgreSQL refuses NUL; MySQL's utf8 refuses all above U+FFFF. Surrogates mean invalid UTF-8.
_STORABLE_NAME = re.compile(r"[\x01-\ud7ff\ue000-\uffff]{1,255}")


class Heartbeat(NamedTuple):
    is_first: bool
    time: datetime.datetime | None = None  # by the host's clock, in UTC, naive as Neutron's are
    uptime: float = math.inf  # in seconds

    def has_started_since(self, moment: int) -> bool:
        """Whether this Felix started at or after ``moment``, in seconds since the epoch."""
        # The heartbeat's time is rounded down to a second.
        return self.time is not None and as_epoch(self.time) + 1 - self.uptime >= moment

    def has_run_since_before(self, moment: int) -> bool:
        """False if the heartbeat doesn't say when its Felix started."""
        is_known = self.time is not None and self.uptime != math.inf
        return is_known and not self.has_started_since(moment)

    def is_news(
        self, stored: datetime.datetime | None, now: datetime.datetime, agent_down_time: int
    ) -> bool:
        """Whether to pass on a heartbeat from a snapshot. Neutron's latest is from ``stored``."""
        if stored is None:
            return True
        if self.time and self.time < stored:
            return False
        would_look_dead = (now - stored).total_seconds() + _NEXT_HEARTBEAT_SECONDS > agent_down_time
        return self.is_first or would_look_dead


class ReportKey(NamedTuple):
    """The key of one endpoint's status; or, with a host alone, of that host's heartbeat."""

    host: str
    device_id: str = ""
    port_id: str = ""


class BoundPort(NamedTuple):
    """A port that this driver has bound, or a migrating port that no other driver has.

    Setting ``migrating_to`` rebinds a port on its source. Until that succeeds, which it can't
    while the source's Felix is dead, ``is_bound`` is false.
    """

    id: str
    status: str
    host: str
    device_id: str
    migrating_to: str = ""
    wants_endpoint: bool = True
    is_bound: bool = True

    @property
    def own_key(self) -> ReportKey:
        return ReportKey(self.host, self.device_id, self.id)

    @property
    def target_key(self) -> ReportKey:
        return ReportKey(self.migrating_to, self.device_id, self.id)


# The status that each key holds. None stands for a value to ignore, such as a malformed one.
Reports = Mapping[ReportKey, str | None]


def parse_key(keyspace: Keyspace, key: str) -> ReportKey | None:
    """None for any other key under Felix's prefix."""
    match key.removeprefix(keyspace.felix_prefix).split("/"):
        case [host, "status"] if host:
            return ReportKey(_unescape(host))
        case [host, "workload", "openstack", workload, "endpoint", port_id] if host and port_id:
            namespace, _, device_id = _unescape(workload).partition("/")
            if namespace == keyspace.namespace:
                return ReportKey(_unescape(host), device_id, _unescape(port_id))
    return None


def is_storable(name: str) -> bool:
    """Whether Neutron's database can hold this host name or port ID."""
    return _STORABLE_NAME.fullmatch(name) is not None


def prefix_of_host(keyspace: Keyspace, host: str) -> str:
    return f"{keyspace.felix_prefix}{_escape(host)}/"


def prefix_of_reports(keyspace: Keyspace, host: str) -> str:
    return f"{prefix_of_host(keyspace, host)}workload/"


def heartbeat_key(keyspace: Keyspace, host: str) -> str:
    return f"{prefix_of_host(keyspace, host)}status"


def dhcp_heartbeat_key(keyspace: Keyspace, host: str) -> str:
    """Beside Felix's own, where a compute host's etcd role can already write."""
    return f"{prefix_of_host(keyspace, host)}dhcp_agent"


def status_key(keyspace: Keyspace, key: ReportKey) -> str:
    workload = _escape(f"{keyspace.namespace}/{key.device_id}")
    prefix = prefix_of_reports(keyspace, key.host)
    return f"{prefix}openstack/{workload}/endpoint/{_escape(key.port_id)}"


def parse_status(value: bytes) -> str | None:
    return _STATUSES.get(str(resources.section(resources.decode(value)).get("status")))


def parse_heartbeat(value: bytes) -> Heartbeat | None:
    document = resources.decode(value)
    if document is None:
        return None
    try:
        time = datetime.datetime.strptime(str(document.get("time")), "%Y-%m-%dT%H:%M:%S%z")
        in_utc = time.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    except (ValueError, OverflowError):
        in_utc = None
    uptime = document.get("uptime")
    seconds = uptime if isinstance(uptime, int | float) and 0 <= uptime < 1e12 else math.inf
    return Heartbeat(document.get("first_update") is True, in_utc, seconds)


def as_epoch(time_in_utc: datetime.datetime) -> float:
    return time_in_utc.replace(tzinfo=datetime.timezone.utc).timestamp()


def is_dead_to_neutron(
    heard_at: datetime.datetime | None, agent_down_time: int, now: float
) -> bool:
    """Whether Neutron binds no port to an agent that it last heard from then, or never."""
    return heard_at is None or now - as_epoch(heard_at) > agent_down_time


def wanted_status(
    port: BoundPort, reports: Reports, withdrawn: Collection[ReportKey]
) -> str | None:
    """The status to give the port, going by its own host's report. None means leave it as it is.

    ``withdrawn`` are the keys that Felix is known to have deleted. A key that is merely absent says
    nothing: Felix may not have got to the port yet, or etcd may have lost the key.
    """
    if not port.is_bound:
        return None
    if port.own_key in reports:
        status = reports[port.own_key]
        return None if status == ACTIVE and not port.wants_endpoint else status
    if port.wants_endpoint:
        return ERROR if port.own_key in withdrawn else None
    return DOWN if any(key.host == port.host for key in withdrawn) else None


def target_is_ready(port: BoundPort, reports: Reports) -> bool:
    """Whether Nova may go on with the port's live migration.

    Felix says ``down`` once it has programmed the policy. It says ``up`` only when QEMU attaches,
    and Nova starts QEMU only after hearing from us. A port with no endpoint gets no report at all.
    """
    if not port.migrating_to:
        return False
    return not port.wants_endpoint or reports.get(port.target_key) in (ACTIVE, DOWN)


def _escape(segment: str) -> str:
    return segment.replace("%", "%25").replace("/", "%2f")


def _unescape(segment: str) -> str:
    return segment.replace("%2f", "/").replace("%25", "%")
