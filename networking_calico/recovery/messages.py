"""What an operator is told about a reset, or about a wrong etcd or database."""

import datetime
from collections.abc import Collection

from networking_calico.model.text import printable, some_of
from networking_calico.recovery.marker_row import Side, State
from networking_calico.recovery.verdicts import Finding, Verdict

TYPHA_FIRST = "If you run Typha, restart it first"
READ_ONLY = (
    "[database] connection names a read-only server, such as a replica, whose data may be old. "
    "Name the primary"
)
FILLING = (
    "Neutron's workers are keeping another etcd in step, so this one gets no later changes until "
    "all of them have been moved to it"
)
UNRECORDED_LOSS = (
    "etcd has lost writes, and no worker has recorded that yet, so it is not known whether Felix "
    "must be restarted"
)
_CHECK_ENDPOINTS = "Check [calico] etcd_endpoints and [database] connection"
_TAKE_OVER = (
    f"{_CHECK_ENDPOINTS}. If this etcd is to be this database's from now on, stop any other "
    "Neutron that uses it, and run 'calico-resync --take-over'"
)


def unpaired(finding: Finding) -> tuple[str, str]:
    """Why this database may not write to this etcd, and the cure."""
    etcd, where = finding.etcd, ", ".join(finding.etcd.client.urls)
    match finding.verdict:
        case Verdict.COPY:
            return (
                f"another Neutron, on {printable(finding.other_neutron)}, has been at work on "
                "this database's etcd. This database may be an older or forked copy of that one's"
            ), _TAKE_OVER
        case Verdict.LED_BY_ANOTHER:
            return (
                f"another Neutron, on {printable(etcd.leader)}, leads on etcd at {where}, and "
                "this database is older than that etcd"
            ), f"{_CHECK_ENDPOINTS}. If this database is a restore, stop that Neutron"
        case Verdict.FOREIGN:
            return (
                f"etcd at {where} belongs to another pair: an unrelated database took it up, "
                f"through {printable(etcd.point.pair.host)}"
            ), _TAKE_OVER
        case Verdict.STRAY:
            return (
                f"etcd at {where} is not in step with the database, and most endpoints don't "
                "confirm that. It may be a member that has formed a cluster of its own"
            ), "Bring the other members back, or take those that are gone out of etcd_endpoints"
        case Verdict.KEPT_ELSEWHERE:
            return (
                f"etcd at {where} is not the one that this database's workers are keeping in step"
            ), f"{_CHECK_ENDPOINTS}; in a move to a new etcd, go on with the other servers"
        case Verdict.AWAITING_WORKERS:
            return (
                f"etcd at {where} is not in step with the database. Either one of them has just "
                "been wiped or restored, or this database's workers are using another etcd"
            ), (
                f"Wait 15 s. {_CHECK_ENDPOINTS} if this lasts; in a move to a new etcd, go on with "
                "the other servers"
            )
    return (
        f"etcd at {where} is not in step with the database. It is being watched, to tell a "
        "restore from another Neutron"
    ), "Wait 15 s"


def still_alive(other_neutron: str) -> str:
    return (
        f"another Neutron, on {printable(other_neutron)}, is at work on this etcd, so it can't be "
        f"taken over. {_CHECK_ENDPOINTS}, or stop that Neutron first"
    )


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
        f"etcd's history was rewound, as was noticed at {time(state.latest_rewind)}. A Felix that "
        "has run since before then misses changes, even after a resync. Restart Felix on every "
        "compute host"
    )
    if hosts:
        message += f"; {not_restarted(hosts)}"
    message += f". {TYPHA_FIRST}"
    if state.unrepaired is Side.ETCD:
        message += ". Wait until a resync has repaired etcd, or Felix will apply old data"
    return message


def not_restarted(hosts: Collection[str]) -> str:
    return f"{len(hosts)} have not restarted it: {printable(some_of(hosts))}"


def time(seconds: int) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc):%F %T} UTC"
