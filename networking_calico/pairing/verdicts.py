"""Compare a database with the etcd that it finds, and decide whether it may write there.

When the sides are out of step, their contents don't say why. A restored database and a copy of a
live one are both just older than etcd. What differs is that a copy's original is still at work, and
moves etcd's marker every few seconds. So ``Judge`` watches the marker: if it moves, this database
is a copy, and if it stands still for ``WATCH_SECONDS``, a restore. A copy is remembered in its own
database, so it stays one when its original stops.

A failover to a replica looks like a copy for a while: servers that are still on the old primary go
on moving the marker. But a server that was itself in step until shortly before the marker's last
move knows better (see ``Visits``). It waits until the marker stands still, and then treats the
database as restored, even if it was remembered as a copy. An ordinary restore on the same servers
takes this path too.

``_RULINGS`` says what follows from each verdict. docs/pairing.rst has the same table for operators.
"""

import datetime
import enum
import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from networking_calico.etcd.client import Permit, UnpairedError
from networking_calico.model.keys import Keyspace
from networking_calico.pairing.state import DatabaseState, EtcdState, Relation, Side, Visits, relate
from networking_calico.util.text import printable, some_of

# Long enough to see any live worker advance the marker, which it does at least every 7 s.
WATCH_SECONDS = 10

TYPHA_FIRST = "If you run Typha, restart it first"
OUT_OF_STEP = "etcd at {where} is not in step with the database"
_CHECK_ENDPOINTS = "Check [calico] etcd_endpoints and [database] connection"
_TAKE_OVER = (
    f"{_CHECK_ENDPOINTS}. If this etcd is to be this database's from now on, stop any other "
    "Neutron that uses it, and run 'calico-resync --take-over'"
)
_NOT_THE_WORKERS = "etcd at {where} is not the one that this database's workers are keeping in step"
_GO_ON = "in a move to a new etcd, go on with the other servers"
_ONE_WENT_BACK = "one side has gone back, and no other Neutron is at work"


class Verdict(enum.Enum):
    IN_STEP = enum.auto()
    # Not known yet:
    AWAITING_WORKERS = enum.auto()  # will our workers go on advancing the row, on another etcd?
    WATCHING_ETCD = enum.auto()  # will another Neutron advance this etcd's marker?
    FAILING_OVER = enum.auto()  # will the servers that still move the marker follow us here?
    # One side has gone back:
    ETCD_RESET = enum.auto()
    DATABASE_RESTORED = enum.auto()
    # Our workers keep another etcd in step:
    MOVING_HERE = enum.auto()  # and this one is empty or older, as when a cloud moves to it
    KEPT_ELSEWHERE = enum.auto()  # and this one is newer, or unrelated
    # This etcd is not ours to write to:
    STRAY = enum.auto()  # it is out of step, but too few of the endpoints say so
    LED_BY_ANOTHER = enum.auto()  # its marker stands still, but another Neutron renews its lead
    COPY = enum.auto()  # another Neutron is, or was, at work on it
    FOREIGN = enum.auto()  # it belongs to an unrelated pair


class Needs(enum.Enum):
    """What a command needs if it is to write."""

    NOTHING = enum.auto()
    TIME = enum.auto()  # it waits for another verdict
    ADOPTION = enum.auto()  # it writes, and a full resync then gives the pair a new ID
    TAKE_OVER = enum.auto()  # the same, but only with --take-over
    CURE = enum.auto()  # it refuses until the cause is mended


class Ruling(NamedTuple):
    """What follows from a verdict. ``Comparison.in_words`` fills in the texts."""

    driver_writes: bool
    command_needs: Needs
    # Why the driver doesn't write, and what to do about that.
    problem: str = OUT_OF_STEP
    cure: str = "Wait 15 s"
    # What the check "pair" of status says if it is OK. Without this, the check is critical.
    all_clear: str = ""


_RULINGS = {
    Verdict.IN_STEP: Ruling(True, Needs.NOTHING, all_clear="the database and etcd are in step"),
    Verdict.AWAITING_WORKERS: Ruling(
        False,
        Needs.TIME,
        f"{OUT_OF_STEP}. Either one of them has just been wiped or restored, or this database's "
        "workers are using another etcd",
        f"Wait 15 s. {_CHECK_ENDPOINTS} if this lasts; {_GO_ON}",
    ),
    Verdict.WATCHING_ETCD: Ruling(
        False,
        Needs.TIME,
        f"{OUT_OF_STEP}. It is being watched, to tell a restore from another Neutron",
        all_clear="not known until a worker has watched etcd; {leader} leads",
    ),
    Verdict.FAILING_OVER: Ruling(
        False,
        Needs.CURE,
        "this server's database has gone back, as in a failover, and another server is still "
        "moving the marker in etcd at {where}",
        "Stop the old primary, and check that every server reaches the new one",
    ),
    # The driver first adopts a reset etcd, which puts it in step.
    Verdict.ETCD_RESET: Ruling(False, Needs.NOTHING, all_clear=_ONE_WENT_BACK),
    Verdict.DATABASE_RESTORED: Ruling(True, Needs.ADOPTION, all_clear=_ONE_WENT_BACK),
    Verdict.MOVING_HERE: Ruling(
        False, Needs.NOTHING, _NOT_THE_WORKERS, f"{_CHECK_ENDPOINTS}; {_GO_ON}"
    ),
    Verdict.KEPT_ELSEWHERE: Ruling(
        False, Needs.CURE, _NOT_THE_WORKERS, f"{_CHECK_ENDPOINTS}; {_GO_ON}"
    ),
    Verdict.STRAY: Ruling(
        False,
        Needs.CURE,
        f"{OUT_OF_STEP}, and most endpoints don't confirm that. It may be a member that has "
        "formed a cluster of its own",
        "Bring the other members back, or take those that are gone out of etcd_endpoints",
    ),
    Verdict.LED_BY_ANOTHER: Ruling(
        False,
        Needs.CURE,
        "another Neutron, on {alive}, leads on etcd at {where}, and this database is older than "
        "that etcd",
        f"{_CHECK_ENDPOINTS}. If this database is a restore, stop that Neutron",
    ),
    Verdict.COPY: Ruling(
        False,
        Needs.TAKE_OVER,
        "another Neutron, on {other}, has been at work on this database's etcd. This database may "
        "be an older or forked copy of that one's",
        _TAKE_OVER,
    ),
    Verdict.FOREIGN: Ruling(
        False,
        Needs.TAKE_OVER,
        "etcd at {where} belongs to another pair: an unrelated database took it up, through {host}",
        _TAKE_OVER,
    ),
}


class Comparison(NamedTuple):
    """Both sides as they were just read, and the verdict on them."""

    verdict: Verdict
    relation: Relation
    state: DatabaseState
    etcd: EtcdState
    since: int = 0  # when the sides were first seen to differ like this, by the database's clock

    @property
    def ruling(self) -> Ruling:
        return _RULINGS[self.verdict]

    @property
    def problem(self) -> str:
        return self.in_words(self.ruling.problem)

    @property
    def refusal(self) -> str:
        return f"{self.problem}. {self.ruling.cure}"

    def in_words(self, text: str) -> str:
        return text.format(
            where=", ".join(self.etcd.client.urls),
            leader=printable(self.etcd.leader) or "nobody",
            alive=printable(self.etcd.sign_of_life.value.decode(errors="replace")),
            other=printable(self.other_neutron),
            host=printable(self.etcd.point.pair.host),
        )

    def for_writing(self) -> "Comparison":
        """Raises ``UnpairedError`` unless the driver may write."""
        if not self.ruling.driver_writes:
            raise UnpairedError(self.refusal)
        return self

    def permit(self, keyspace: Keyspace) -> Permit:
        """Lets requests succeed on this etcd alone, and only while the verdict still holds."""
        pair = self.etcd.pair.value if self.etcd.pair else None
        return Permit(keyspace, pair, self.etcd.point.revision, self.verdict is Verdict.IN_STEP)

    @property
    def other_neutron(self) -> str:
        # After a restore our own workers stand for election, so the leader may be one of them.
        leader = "" if self.state.still_revision else self.etcd.leader
        return self.state.other_neutron or leader or self.etcd.point.pair.host or "an unknown host"

    @property
    def expected_state(self) -> DatabaseState:
        """The database's side, with any reset that no worker has recorded there yet."""
        state, now = self.state, self.state.now or int(time.time())
        noticed = state._replace(resets=state.resets + 1, noticed_at=now)
        if self.relation is Relation.DATABASE_BEHIND and not state.still_revision:
            return noticed._replace(unrepaired=Side.DATABASE)
        if self.relation is Relation.ETCD_BEHIND and state.revision:
            lost = noticed._replace(lost_at=now, lost_revision=self.etcd.etcd_revision)
            # If the database is known to be old, it must not be used to repair etcd unasked.
            return (
                lost if state.unrepaired is Side.DATABASE else lost._replace(unrepaired=Side.ETCD)
            )
        return state


class _Watch(NamedTuple):
    """What a judge has seen change in etcd. It starts again whenever its ``subject`` changes."""

    subject: tuple[int, Relation]  # the database's count, and how etcd relates to it
    began_at: int  # by the database's clock
    revision: int  # of etcd's marker
    since: float  # when the marker last moved, or else when the watch began
    moves: int = 0
    sign_revision: int = 0
    renewals: int = 0  # of the sign of life
    renewed_at: float = -math.inf


class Judge:
    """Gives the verdict. Some need several readings, so keep one judge. Safe between threads."""

    def __init__(
        self,
        endpoints: int,
        clock: Callable[[], float] = time.monotonic,
        visits: Visits | None = None,
    ) -> None:
        self._visits = visits or Visits()
        self._endpoints = endpoints
        self._clock = clock
        self._lock = threading.Lock()
        self._advanced_at: int | None = None  # the row's, when the sides were first out of step
        self._watch: _Watch | None = None

    def judge(self, state: DatabaseState, members: Sequence[EtcdState]) -> Comparison:
        """Judge by a member that is in step, if there is one, or else by the commonest answer."""

        def relation_to(etcd: EtcdState) -> Relation:
            return relate(state.point, etcd.point)

        def agreeing(etcd: EtcdState) -> int:
            peers = (each for each in members if each.cluster_id == etcd.cluster_id)
            return sum(relation_to(each) is relation_to(etcd) for each in peers)

        in_step = [each for each in members if relation_to(each) is Relation.IN_STEP]
        etcd = max(in_step or members, key=agreeing)
        relation, has_majority = relation_to(etcd), agreeing(etcd) * 2 > self._endpoints
        with self._lock:
            verdict = self._verdict(state, etcd, relation, has_majority=has_majority)
            since = self._watch.began_at if self._watch else 0
        return Comparison(verdict, relation, state, etcd, since)

    def _verdict(
        self, state: DatabaseState, etcd: EtcdState, relation: Relation, *, has_majority: bool
    ) -> Verdict:
        if relation is Relation.IN_STEP:
            self._advanced_at = self._watch = None
            self._visits.note(state, etcd)
            return Verdict.IN_STEP
        watch = self._watch = self._watched(state, relation, etcd)
        if self._advanced_at is None:
            self._advanced_at = state.advanced_at
        # Our own workers advanced the row a moment ago. If they do so again, it is on another etcd.
        if state.advanced_at and abs(state.now - state.advanced_at) < WATCH_SECONDS:
            if state.advanced_at == self._advanced_at:
                return Verdict.AWAITING_WORKERS
            is_older = relation is Relation.ETCD_BEHIND
            return Verdict.MOVING_HERE if is_older else Verdict.KEPT_ELSEWHERE
        if not has_majority:
            return Verdict.STRAY
        if relation is Relation.UNRELATED:
            return Verdict.FOREIGN
        if relation is Relation.DATABASE_BEHIND and self._visits.suggest_a_failover(state, etcd):
            return _after_failover(state, watch, self._clock(), is_sure=bool(self._visits.serial))
        if state.other_neutron:
            return Verdict.COPY
        if relation is Relation.DATABASE_BEHIND:
            return _for_old_database(state, etcd, watch, self._clock())
        return _for_old_etcd(state, watch, self._clock())

    def _watched(self, state: DatabaseState, relation: Relation, etcd: EtcdState) -> _Watch:
        watch, now, subject = self._watch, self._clock(), (state.serial, relation)
        revision, sign = etcd.point.revision, etcd.sign_of_life.revision
        if watch is None or watch.subject != subject or revision < watch.revision:
            return _Watch(subject, state.now, revision, now, sign_revision=sign)
        if revision > watch.revision:
            watch = watch._replace(revision=revision, since=now, moves=watch.moves + 1)
        if sign > watch.sign_revision:
            watch = watch._replace(sign_revision=sign, renewals=watch.renewals + 1, renewed_at=now)
        return watch


def _after_failover(state: DatabaseState, watch: _Watch, now: float, *, is_sure: bool) -> Verdict:
    """Whoever moves the marker is a server of our own, so only wait for that to end.

    It ``is_sure`` if this very process has been in step. With only the file of ``Visits`` to go by,
    this may be a clone of a server whose cloud is merely waiting for its database. So then also
    wait until no other Neutron gives a sign of life.
    """
    still_since = watch.since if is_sure else max(watch.since, watch.renewed_at)
    if state.still_revision == watch.revision or now - still_since >= WATCH_SECONDS:
        return Verdict.DATABASE_RESTORED
    if watch.moves:
        return Verdict.FAILING_OVER
    return Verdict.LED_BY_ANOTHER if watch.renewals > 1 and not is_sure else Verdict.WATCHING_ETCD


def _for_old_database(state: DatabaseState, etcd: EtcdState, watch: _Watch, now: float) -> Verdict:
    """Tell a restore from a copy, for a database that is older than etcd.

    An old database never moves the marker, so any move is another Neutron's. We may see the move
    ourselves, or find that the marker has left ``still_revision``, where it stood when this
    database was judged to be a restore.
    """
    if state.still_revision == watch.revision:
        return Verdict.DATABASE_RESTORED
    # If etcd has an ID that is newer than ours, this may be a dump that was taken during an earlier
    # restore. The move was then our own, when that restore was accepted.
    has_our_id = etcd.point.pair.id in state.point.pair.all_ids
    if watch.moves or (has_our_id and 0 < state.still_revision < watch.revision):
        return Verdict.COPY
    # A Neutron whose database is down can't advance the marker, but it still gives signs of life.
    if now - max(watch.since, watch.renewed_at) >= WATCH_SECONDS:
        return Verdict.DATABASE_RESTORED
    # One renewal may be our own leader's, before it has noticed the restore.
    return Verdict.LED_BY_ANOTHER if watch.renewals > 1 else Verdict.WATCHING_ETCD


def _for_old_etcd(state: DatabaseState, watch: _Watch, now: float) -> Verdict:
    """Tell a wiped or restored etcd from one that a Neutron on an older database is writing to."""
    # One move may be an operator who restores a snapshot over an etcd that was empty.
    if watch.moves > 1:
        return Verdict.COPY
    is_still = now - watch.since >= WATCH_SECONDS
    is_empty, is_recorded = not watch.revision, not state.revision
    return Verdict.ETCD_RESET if is_still or is_empty or is_recorded else Verdict.WATCHING_ETCD


def still_alive(other_neutron: str) -> str:
    return (
        f"another Neutron, on {printable(other_neutron)}, is at work on this etcd, so it can't be "
        f"taken over. {_CHECK_ENDPOINTS}, or stop that Neutron first"
    )


def describe_unrepaired(state: DatabaseState) -> tuple[str, str]:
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


def describe_loss(state: DatabaseState) -> str:
    return (
        f"etcd has lost writes that it had acknowledged, as was noticed at "
        f"{format_time(state.noticed_at)}: it was wiped or restored"
    )


def restart_felix(state: DatabaseState, hosts: Collection[str] = ()) -> str:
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
