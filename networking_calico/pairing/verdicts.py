"""Decide what a database may do with the etcd that it finds. docs/pairing.rst has the table."""

import datetime
import enum
import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from networking_calico.pairing.state import Relation, Side, Sighting, State, relate
from networking_calico.util.text import printable, some_of

# A live worker advances the marker at least every 7 s.
WATCH_SECONDS = 10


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


class Verdict(enum.Enum):
    IN_STEP = enum.auto()
    # Not known yet:
    AWAITING_WORKERS = enum.auto()  # will our workers go on advancing the row, on another etcd?
    WATCHING_ETCD = enum.auto()  # will another Neutron advance this etcd's marker?
    # One side has gone back:
    ETCD_RESET = enum.auto()
    DATABASE_RESTORED = enum.auto()
    # This etcd is not ours to write to:
    KEPT_ELSEWHERE = enum.auto()  # our workers keep another etcd in step
    STRAY = enum.auto()  # it is out of step, but too few of the endpoints say so
    LED_BY_ANOTHER = enum.auto()  # its marker stands still, but another Neutron renews its lead
    COPY = enum.auto()  # another Neutron is, or was, at work on it
    FOREIGN = enum.auto()  # it belongs to an unrelated pair


UNDECIDED = (Verdict.AWAITING_WORKERS, Verdict.WATCHING_ETCD)
# A Neutron process writes only under these. It takes up a reset etcd first, which puts it in step.
WRITABLE = (Verdict.IN_STEP, Verdict.DATABASE_RESTORED)
NEEDS_TAKE_OVER = (Verdict.COPY, Verdict.FOREIGN)


class Finding(NamedTuple):
    verdict: Verdict
    relation: Relation
    state: State
    etcd: Sighting

    @property
    def other_neutron(self) -> str:
        # After a restore our own workers stand for election, so the leader may be one of them.
        leader = "" if self.state.still_revision else self.etcd.leader
        return self.state.other_neutron or leader or self.etcd.point.pair.host or "an unknown host"

    @property
    def expected_state(self) -> State:
        """The state, as it will be once a reset that has yet to be recorded is."""
        state, now = self.state, self.state.now or int(time.time())
        noticed = state._replace(resets=state.resets + 1, noticed_at=now)
        if self.relation is Relation.DATABASE_BEHIND and not state.still_revision:
            return noticed._replace(unrepaired=Side.DATABASE)
        if self.relation is Relation.ETCD_BEHIND and state.revision:
            lost = noticed._replace(lost_at=now, lost_revision=self.etcd.etcd_revision)
            # A database that is known to be old is no source to repair etcd from.
            return (
                lost if state.unrepaired is Side.DATABASE else lost._replace(unrepaired=Side.ETCD)
            )
        return state


class _Watch(NamedTuple):
    """What has moved in etcd while the row's count and the relation stayed the same."""

    subject: tuple[int, Relation]
    revision: int
    since: float
    moves: int = 0
    election_revision: int = 0
    renewals: int = 0  # of the election key
    renewed_at: float = -math.inf


class Judge:
    """Some verdicts need several looks, so use one judge throughout. Safe between threads."""

    def __init__(self, endpoints: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._endpoints = endpoints
        self._clock = clock
        self._lock = threading.Lock()
        self._advanced_at: int | None = None  # the row's, when the sides were first out of step
        self._watch: _Watch | None = None

    def judge(self, state: State, sightings: Sequence[Sighting]) -> Finding:
        """An endpoint that is in step is believed. Otherwise the commonest answer is."""

        def relation_to(etcd: Sighting) -> Relation:
            return relate(state.point, etcd.point)

        def agreeing(etcd: Sighting) -> int:
            members = (each for each in sightings if each.cluster_id == etcd.cluster_id)
            return sum(relation_to(each) is relation_to(etcd) for each in members)

        in_step = [each for each in sightings if relation_to(each) is Relation.IN_STEP]
        etcd = max(in_step or sightings, key=agreeing)
        relation, has_majority = relation_to(etcd), agreeing(etcd) * 2 > self._endpoints
        with self._lock:
            verdict = self._verdict(state, etcd, relation, has_majority=has_majority)
        return Finding(verdict, relation, state, etcd)

    def _verdict(
        self, state: State, etcd: Sighting, relation: Relation, *, has_majority: bool
    ) -> Verdict:
        if relation is Relation.IN_STEP:
            self._advanced_at = self._watch = None
            return Verdict.IN_STEP
        watch = self._watch = self._watched((state.serial, relation), etcd)
        if self._advanced_at is None:
            self._advanced_at = state.advanced_at
        if state.advanced_at and state.now - state.advanced_at < WATCH_SECONDS:
            has_advanced = state.advanced_at != self._advanced_at
            return Verdict.KEPT_ELSEWHERE if has_advanced else Verdict.AWAITING_WORKERS
        if not has_majority:
            return Verdict.STRAY
        if relation is Relation.UNRELATED:
            return Verdict.FOREIGN
        if state.other_neutron:
            return Verdict.COPY
        if relation is Relation.DATABASE_BEHIND:
            return _for_old_database(state, etcd, watch, self._clock())
        return _for_old_etcd(state, watch, self._clock())

    def _watched(self, subject: tuple[int, Relation], etcd: Sighting) -> _Watch:
        watch, now, revision = self._watch, self._clock(), etcd.point.revision
        election = etcd.election.revision if etcd.election else 0
        if watch is None or watch.subject != subject or revision < watch.revision:
            return _Watch(subject, revision, now, election_revision=election)
        if revision > watch.revision:
            watch = watch._replace(revision=revision, since=now, moves=watch.moves + 1)
        if election > watch.election_revision:
            renewals = watch.renewals + 1
            watch = watch._replace(election_revision=election, renewals=renewals, renewed_at=now)
        return watch


def _for_old_database(state: State, etcd: Sighting, watch: _Watch, now: float) -> Verdict:
    # Under a newer ID, the move may be our own: this may be a dump from an earlier restore.
    has_our_id = etcd.point.pair.id in state.point.pair.all_ids
    if watch.moves or (has_our_id and 0 < state.still_revision < watch.revision):
        return Verdict.COPY
    if state.still_revision == watch.revision:
        return Verdict.DATABASE_RESTORED
    # A Neutron whose database is down can't advance the marker, but it goes on leading.
    if now - max(watch.since, watch.renewed_at) >= WATCH_SECONDS:
        return Verdict.DATABASE_RESTORED
    # One renewal may be our own leader's, before it has noticed the restore.
    return Verdict.LED_BY_ANOTHER if watch.renewals > 1 else Verdict.WATCHING_ETCD


def _for_old_etcd(state: State, watch: _Watch, now: float) -> Verdict:
    # One move may be an operator who restores a snapshot over an etcd that was empty.
    if watch.moves > 1:
        return Verdict.COPY
    is_still = now - watch.since >= WATCH_SECONDS
    is_empty, is_recorded = not watch.revision, not state.revision
    return Verdict.ETCD_RESET if is_still or is_empty or is_recorded else Verdict.WATCHING_ETCD


def describe_unpaired(finding: Finding) -> tuple[str, str]:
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


def describe_unrepaired(state: State) -> tuple[str, str]:
    """What is wrong, and its cure."""
    if state.unrepaired is Side.DATABASE:
        problem = (
            f"Neutron's database is older than etcd, as was noticed at "
            f"{format_time(state.noticed_at)}: it was restored, or is the wrong one. VMs that were "
            "made since its backup still run, so nothing is repaired unasked"
        )
        return (
            problem,
            "Preview with 'calico-resync --dry-run --format text', then run calico-resync",
        )
    return f"{describe_loss(state)}, and no resync has repaired it", "Run calico-resync"


def describe_loss(state: State) -> str:
    return (
        f"etcd has lost writes that it had acknowledged, as was noticed at "
        f"{format_time(state.lost_at)}: it was wiped or restored"
    )


def restart_felix(state: State, hosts: Collection[str] = ()) -> str:
    message = (
        f"etcd's history was rewound, as was noticed at {format_time(state.latest_rewind)}. A "
        "Felix that has run since before then misses changes, even after a resync. Restart Felix "
        "on every compute host"
    )
    if hosts:
        message += f"; {not_restarted(hosts)}"
    message += f". {TYPHA_FIRST}"
    if state.unrepaired is Side.ETCD:
        message += ". Wait until a resync has repaired etcd, or Felix will apply old data"
    return message


def not_restarted(hosts: Collection[str]) -> str:
    return f"{len(hosts)} have not restarted it: {printable(some_of(hosts))}"


def format_time(seconds: int) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc):%F %T} UTC"
