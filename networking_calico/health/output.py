"""The result of ``status``, and its forms: text, JSON and Prometheus metrics."""

import dataclasses
import enum
import textwrap
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

import prometheus_client

from networking_calico.model.resources import Json
from networking_calico.util.text import printable

_LEVELS = "0 OK, 1 warning, 2 critical"
_HOSTS_PER_CHECK = 10
# In the order in which they are shown.
FIGURES = {
    "silent_hosts": "Hosts that have VM ports but no heartbeat from Felix.",
    "deaf_hosts": "Hosts whose Felix has not restarted since etcd's history was rewound.",
    "hosts_without_dhcp": "Hosts that have VM ports but no heartbeat from the DHCP agent.",
    "unrepaired_reset": "1 if etcd or the database went back in time and no resync has run since.",
    "wrong_keys": "Keys that were changed in etcd and are not being repaired.",
    "etcd_size_bytes": "Size of the database of etcd's fullest member.",
    "etcd_quota_bytes": "Size at which that member refuses writes.",
    "vm_ports": "VM ports that have a host.",
    "failed_ports": "VM ports that are in ERROR or unbound.",
    "shared_address_pairs": "Address pairs that are on several running VMs, so don't fail over.",
    "wide_address_pairs": "Address pairs that are left out, for being more than one address.",
    "features_without_effect": "Static routes, port forwardings and QoS policies with no effect.",
    "pending_changes": "Rows of pending work.",
    "pending_oldest_seconds": "Age of the oldest row of pending work.",
    "last_resync_timestamp_seconds": "When the last full resync ended.",
}


class Level(enum.IntEnum):
    """The values are Nagios's exit codes."""

    OK = 0
    WARNING = 1
    CRITICAL = 2


class Result(NamedTuple):
    """What one check has found."""

    level: Level
    summary: str
    cure: str = ""
    hosts: Collection[str] = ()  # the compute hosts that it is about


@dataclasses.dataclass(frozen=True)
class Health:
    """A check that needs a server which is down is left out, and so is its figure."""

    checks: Mapping[str, Result]  # by name
    figures: Mapping[str, float]
    members: Mapping[str, bool]  # whether each of etcd's endpoints answers

    @property
    def level(self) -> Level:
        return max((check.level for check in self.checks.values()), default=Level.OK)

    def only_problems(self) -> "Health":
        problems = {name: each for name, each in self.checks.items() if each.level is not Level.OK}
        return dataclasses.replace(self, checks=problems)


def headline(health: Health) -> str:
    problems = [name for name, check in health.checks.items() if check.level is not Level.OK]
    return f"{health.level.name}: {', '.join(problems) or 'all is well'}"


def as_text(health: Health) -> str:
    """Nagios shows the first line."""
    lines = [headline(health), ""]
    for name, check in health.checks.items():
        details = [*check.summary.split("\n"), *([f"cure: {check.cure}"] if check.cure else [])]
        label = f"{'ok' if check.level is Level.OK else check.level.name:9}{name:14}"
        body = textwrap.indent("\n".join(map(printable, details)), " " * len(label))
        lines.append(label + body.lstrip())
    return "\n".join(lines).rstrip() + "\n"


def as_json(health: Health) -> Json:
    return {
        "status": health.level.name.lower(),
        "checks": [
            {
                "name": name,
                "status": check.level.name.lower(),
                "summary": check.summary,
                "cure": check.cure or None,
            }
            for name, check in health.checks.items()
        ],
        "etcd_members": dict(health.members),
        "figures": {name: int(value) for name, value in health.figures.items()},
    }


def as_prometheus(health: Health) -> str:
    registry = prometheus_client.CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> prometheus_client.Gauge:
        return prometheus_client.Gauge(f"calico_neutron_{name}", meaning, labels, registry=registry)

    gauge("status", f"The worst of the checks: {_LEVELS}.").set(health.level)
    gauge("status_timestamp_seconds", "When these checks ran.").set(int(time.time()))
    by_check = gauge("check_status", f"One check: {_LEVELS}.", "check")
    by_host = gauge("check_host", "1 for a few of the hosts that fail a check.", "check", "host")
    for name, check in health.checks.items():
        by_check.labels(name).set(check.level)
        for host in sorted(check.hosts)[:_HOSTS_PER_CHECK]:
            by_host.labels(name, printable(host)).set(1)
    by_member = gauge("etcd_member_up", "1 if this endpoint of etcd serves reads.", "endpoint")
    for url, answers in health.members.items():
        by_member.labels(url).set(answers)
    for name, value in health.figures.items():
        gauge(name, FIGURES[name]).set(value)
    return prometheus_client.generate_latest(registry).decode()
