"""Decide what a database may do with the etcd that it finds. docs/pairing.rst has the table."""

import enum
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from networking_calico.model.pairs import Relation, relate
from networking_calico.recovery.marker_row import Side, State
from networking_calico.recovery.sightings import Sighting

# A live worker advances the marker at least every 7 s.
WATCH_SECONDS = 10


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
