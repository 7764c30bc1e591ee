"""How two sides relate, and what a judge makes of that over time."""

import json

import pytest

from networking_calico.db.tables import markers
from networking_calico.model.resources import Stored
from networking_calico.pairing.state import (
    DatabaseState,
    EtcdState,
    PairId,
    Point,
    Relation,
    Visits,
    mint,
    relate,
)
from networking_calico.pairing.verdicts import Judge, Verdict

OURS = PairId("b", {"": 3, "a": 10})


@pytest.mark.parametrize(
    ("theirs", "serial", "revision", "expected"),
    [
        (OURS, 20, 200, Relation.IN_STEP),
        (OURS, 21, 205, Relation.IN_STEP),
        (PairId(), 20, 200, Relation.IN_STEP),
        (PairId("a"), 20, 200, Relation.IN_STEP),
        (PairId(), 0, 0, Relation.ETCD_BEHIND),
        (OURS, 19, 190, Relation.ETCD_BEHIND),
        (OURS, 20, 150, Relation.ETCD_BEHIND),
        (PairId("a"), 10, 100, Relation.ETCD_BEHIND),
        (PairId(), 3, 30, Relation.ETCD_BEHIND),
        (OURS, 22, 210, Relation.DATABASE_BEHIND),
        (PairId("a"), 11, 110, Relation.DATABASE_BEHIND),
        (PairId(), 4, 40, Relation.DATABASE_BEHIND),
        (PairId("c", {"b": 20}), 21, 5, Relation.DATABASE_BEHIND),
        (PairId("c", {"a": 10}), 11, 5, Relation.DATABASE_BEHIND),
        (PairId("x", {"": 3}), 20, 200, Relation.UNRELATED),
    ],
)
def test_relations(theirs, serial, revision, expected):
    assert relate(Point(OURS, 20, 200), Point(theirs, serial, revision)) is expected


def test_a_row_with_no_id_is_behind_any_id_and_in_step_with_nothing():
    blank = Point(PairId(), 0, 0)

    assert relate(blank, Point(PairId("a"), 1, 2)) is Relation.DATABASE_BEHIND
    assert relate(blank, blank) is Relation.IN_STEP


def test_a_long_history_keeps_its_newest_ids_and_fits_its_column():
    pair = PairId()
    for _ in range(100):
        last, pair = pair, mint(Point(pair, 10**18, 1))

    assert last.id in pair.earlier
    assert len(json.dumps(pair.earlier)) <= markers.c.pair_earlier.type.length


@pytest.mark.parametrize("junk", [b"", b"\xff", b"[]", b'{"id": 1, "earlier": {}, "host": ""}'])
def test_junk_is_no_id(junk):
    assert PairId.decode(junk) == PairId()


def verdicts(*looks, endpoints=1):
    """Each look is (seconds, when a worker last advanced the row, the count in each etcd)."""
    now, found = 0, []
    judge = Judge(endpoints, lambda: now)
    for now, advanced_at, *serials in looks:
        state = DatabaseState(serial=20, revision=200, pair_id="b", advanced_at=100 + advanced_at)
        points = (Point(PairId("b") if each else PairId(), each, each * 10) for each in serials)
        seen = [EtcdState(None, "cluster", 999, point, 0, None, None) for point in points]
        found.append(judge.judge(state._replace(now=100 + now), seen).verdict)
    return found


@pytest.mark.parametrize(
    ("looks", "expected"),
    [
        ([(0, -20, 30), (9, -20, 30)], Verdict.WATCHING_ETCD),
        ([(0, -20, 30), (10, -20, 30)], Verdict.DATABASE_RESTORED),
        ([(0, -20, 30), (5, -20, 31)], Verdict.COPY),
        ([(0, -1, 0), (8, -1, 0)], Verdict.AWAITING_WORKERS),
        ([(0, -1, 0), (9, -1, 0)], Verdict.ETCD_RESET),
        ([(0, -1, 0), (5, 4, 0)], Verdict.MOVING_HERE),
        ([(0, -1, 30), (5, 4, 31)], Verdict.KEPT_ELSEWHERE),
        ([(0, -20, 5), (9, -20, 5)], Verdict.WATCHING_ETCD),
        ([(0, -1, 0), (2, -1, 5), (12, -1, 5)], Verdict.ETCD_RESET),
        ([(0, -20, 5), (5, -20, 6), (10, -20, 7)], Verdict.COPY),
    ],
)
def test_the_verdict_after_several_looks(looks, expected):
    assert verdicts(*looks)[-1] is expected


@pytest.mark.parametrize(
    ("serials", "expected"),
    [
        ((0,), Verdict.STRAY),
        ((30,), Verdict.STRAY),
        ((0, 30), Verdict.STRAY),
        ((30, 0, 0), Verdict.ETCD_RESET),
        ((0, 30, 30), Verdict.WATCHING_ETCD),
        ((0, 0, 20), Verdict.IN_STEP),
    ],
)
def test_a_side_has_gone_back_only_on_the_word_of_most_endpoints(serials, expected):
    assert verdicts((0, -20, *serials), endpoints=3) == [expected]


@pytest.mark.parametrize(
    ("renewals", "expected"),
    [
        ((), Verdict.DATABASE_RESTORED),
        ((1,), Verdict.DATABASE_RESTORED),
        ((3,), Verdict.WATCHING_ETCD),
        ((3, 6, 9, 12), Verdict.LED_BY_ANOTHER),
        ((1, 2), Verdict.DATABASE_RESTORED),
    ],
)
def test_a_still_marker_is_no_restore_while_a_leader_renews_its_key(renewals, expected):
    now, state = 0, DatabaseState(serial=20, revision=200, pair_id="b", now=100)
    judge = Judge(1, lambda: now)

    for now in range(13):
        election = Stored(b"production", 400 + sum(each <= now for each in renewals))
        etcd = EtcdState(None, "cluster", 999, Point(PairId("b"), 30, 300), 0, None, election)
        verdict = judge.judge(state, [etcd]).verdict

    assert verdict is expected


def after_a_move(visits, *, is_remembered=False):
    """The verdicts on an old database whose etcd's marker moves once, at 5 s, and then stands."""
    state = DatabaseState(serial=20, revision=200, pair_id="b", now=1000)
    state = state._replace(other_neutron="production" if is_remembered else "")
    now, found = 0, []
    judge = Judge(1, lambda: now, visits)
    for now in (0, 5, 14, 15):
        serial = 30 + (now >= 5)
        etcd = EtcdState(None, "", 999, Point(PairId("b"), serial, serial * 10), 900, None, None)
        found.append(judge.judge(state, [etcd]).verdict)
    return found


def visited(path, pair_id, advanced_at):
    """A new process's, on a server whose earlier process was in step."""
    point = Point(PairId(pair_id), 1, 1)
    earlier = Visits(path)
    earlier.note(DatabaseState(serial=25), EtcdState(None, "", 0, point, advanced_at, None, None))
    earlier.save()
    return Visits(path)


@pytest.mark.parametrize("is_remembered", [False, True])
def test_a_server_that_was_just_in_step_waits_for_the_others_to_follow(tmp_path, is_remembered):
    found = after_a_move(visited(tmp_path / "visits", "b", 880), is_remembered=is_remembered)

    assert found[1:] == [Verdict.FAILING_OVER, Verdict.FAILING_OVER, Verdict.DATABASE_RESTORED]


@pytest.mark.parametrize("visit", [("b", 800), ("a", 900)], ids=["an old disk", "another ID"])
def test_a_copy_on_a_clone_of_a_server_stays_a_copy(tmp_path, visit):
    assert after_a_move(visited(tmp_path / "visits", *visit))[-1] is Verdict.COPY


@pytest.mark.parametrize("content", [None, b"", b"b", b"b soon", b"\xff 900"])
def test_a_missing_or_damaged_file_is_no_visit(tmp_path, content):
    if content is not None:
        (tmp_path / "visits").write_bytes(content)

    assert after_a_move(Visits(tmp_path / "visits"))[-1] is Verdict.COPY


@pytest.mark.parametrize(
    ("serial", "expected"), [(25, Verdict.DATABASE_RESTORED), (20, Verdict.COPY)]
)
def test_a_process_that_saw_its_database_go_back_waits_for_any_time(serial, expected):
    visits, long_ago = Visits(), EtcdState(None, "", 0, Point(PairId("b"), 1, 1), 100, None, None)
    visits.note(DatabaseState(serial=serial), long_ago)

    assert after_a_move(visits)[-1] is expected


@pytest.mark.parametrize("is_a_clone", [False, True])
def test_a_server_that_waits_for_its_database_still_keeps_a_copy_out(tmp_path, is_a_clone):
    now, state = 0, DatabaseState(serial=20, revision=200, pair_id="b", now=100)
    judge = Judge(1, lambda: now, visited(tmp_path / "visits", "b", 0) if is_a_clone else None)

    for now in range(30):
        waiting = Stored(b"production", 400 + now // 3)
        etcd = EtcdState(None, "", 999, Point(PairId("b"), 30, 300), 0, None, None, waiting)
        verdict = judge.judge(state, [etcd]).verdict

    assert verdict is Verdict.LED_BY_ANOTHER
