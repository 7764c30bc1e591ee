"""Decide what a database may do with the etcd that it finds. docs/pairing.rst has the table."""

import enum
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
    STRAY = enum.auto()  # it is behind, but too few of the endpoints say so
    COPY = enum.auto()  # another Neutron is, or was, at work on it
    FOREIGN = enum.auto()  # it belongs to an unrelated pair


UNDECIDED = (Verdict.AWAITING_WORKERS, Verdict.WATCHING_ETCD)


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
    """How etcd's marker has behaved while the row's count and the relation stayed the same."""

    subject: tuple[int, Relation]
    revision: int
    since: float
    moves: int = 0


class Judge:
    """Some verdicts need several looks, so use one judge throughout. Safe between threads."""

    def __init__(self, endpoints: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._endpoints = endpoints
        self._clock = clock
        self._lock = threading.Lock()
        self._advanced_at: int | None = None  # the row's, when the sides were first out of step
        self._watch: _Watch | None = None

    def judge(self, state: State, sightings: Sequence[Sighting]) -> Finding:
        def having(relation: Relation) -> list[Sighting]:
            return [each for each in sightings if relate(state.point, each.point) is relation]

        behind = having(Relation.ETCD_BEHIND)
        clusters = [each.cluster_id for each in behind]
        majority = [e for e in behind if clusters.count(e.cluster_id) * 2 > self._endpoints]
        etcd, *_ = (
            having(Relation.IN_STEP)
            or majority
            or having(Relation.DATABASE_BEHIND)
            or having(Relation.UNRELATED)
            or behind
        )
        relation = relate(state.point, etcd.point)
        with self._lock:
            verdict = self._verdict(state, etcd, relation, has_majority=bool(majority))
        return Finding(verdict, relation, state, etcd)

    def _verdict(
        self, state: State, etcd: Sighting, relation: Relation, *, has_majority: bool
    ) -> Verdict:
        if relation is Relation.IN_STEP:
            self._advanced_at = self._watch = None
            return Verdict.IN_STEP
        watch = self._watch = self._watched((state.serial, relation), etcd.point.revision)
        if self._advanced_at is None:
            self._advanced_at = state.advanced_at
        if state.advanced_at and state.now - state.advanced_at < WATCH_SECONDS:
            has_advanced = state.advanced_at != self._advanced_at
            return Verdict.KEPT_ELSEWHERE if has_advanced else Verdict.AWAITING_WORKERS
        if relation is Relation.UNRELATED:
            return Verdict.FOREIGN
        if state.other_neutron:
            return Verdict.COPY
        is_still = self._clock() - watch.since >= WATCH_SECONDS
        if relation is Relation.DATABASE_BEHIND:
            return _for_old_database(state, watch, is_still=is_still)
        return _for_old_etcd(state, watch, is_still=is_still) if has_majority else Verdict.STRAY

    def _watched(self, subject: tuple[int, Relation], revision: int) -> _Watch:
        watch = self._watch
        if watch is None or watch.subject != subject or revision < watch.revision:
            return _Watch(subject, revision, self._clock())
        if revision > watch.revision:
            return _Watch(subject, revision, self._clock(), watch.moves + 1)
        return watch


def _for_old_database(state: State, watch: _Watch, *, is_still: bool) -> Verdict:
    if watch.moves or 0 < state.still_revision < watch.revision:
        return Verdict.COPY
    if is_still or state.still_revision == watch.revision:
        return Verdict.DATABASE_RESTORED
    return Verdict.WATCHING_ETCD


def _for_old_etcd(state: State, watch: _Watch, *, is_still: bool) -> Verdict:
    # One move may be an operator who restores a snapshot over an etcd that was empty.
    if watch.moves > 1:
        return Verdict.COPY
    is_empty, is_recorded = not watch.revision, not state.revision
    return Verdict.ETCD_RESET if is_still or is_empty or is_recorded else Verdict.WATCHING_ETCD
