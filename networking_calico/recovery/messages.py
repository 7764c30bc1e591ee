"""What an operator is told about a reset."""

import datetime
from collections.abc import Collection

from networking_calico.model.text import printable, some_of
from networking_calico.recovery.marker import Side, State


def unrepaired(state: State) -> tuple[str, str]:
    """What is wrong, and its cure."""
    if state.unrepaired is Side.DATABASE:
        problem = (
            f"Neutron's database is older than etcd, as was noticed at {time(state.noticed_at)}: "
            "it was restored, or is the wrong one. VMs that were made since its backup still run, "
            "so nothing is repaired unasked"
        )
        return (
            problem,
            "Preview with 'calico-resync --dry-run --format text', then run calico-resync",
        )
    return f"{loss(state)}, and no resync has repaired it", "Run calico-resync"


def loss(state: State) -> str:
    return (
        f"etcd has lost writes that it had acknowledged, as was noticed at {time(state.lost_at)}: "
        "it was wiped or restored"
    )


def restart_felix(state: State, hosts: Collection[str] = ()) -> str:
    message = (
        f"etcd's history was rewound, as was noticed at {time(state.rewound_at)}. A Felix that "
        "has run since before then misses changes, even after a resync. Restart Felix on every "
        "compute host"
    )
    return f"{message}; {not_restarted(hosts)}" if hosts else message


def not_restarted(hosts: Collection[str]) -> str:
    return f"{len(hosts)} have not restarted it: {printable(some_of(hosts))}"


def time(seconds: int) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc):%F %T} UTC"
