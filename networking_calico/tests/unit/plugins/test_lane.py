import queue

import pytest

from networking_calico.plugins.ml2.lane import Lane, Setback
from networking_calico.resync.scope import TargetKind, scope_of

# Far longer than the test's own limit, so a wait that should not happen fails the test.
FOREVER = 100_000


def ports(*ids):
    return scope_of(TargetKind.PORT, ids)


class Work:
    """Lets the test see each batch, and decide how it ends."""

    def __init__(self):
        self.batches, self._endings = queue.Queue(), queue.Queue()

    def __call__(self, scope):
        self.batches.put(scope)
        return self._endings.get()

    def end(self, setback=None):
        self._endings.put(setback)


@pytest.fixture
def work():
    return Work()


@pytest.fixture
def lane(work):
    return Lane(work)


def test_repeats_merge_and_what_is_touched_in_progress_runs_once_more(lane, work):
    lane.add(ports("a"))
    assert work.batches.get() == ports("a")
    lane.add(ports("a") | scope_of(TargetKind.KEY, ["old"]))
    ticket = lane.add(ports("a", "b") | scope_of(TargetKind.KEY, ["older"]))

    work.end()
    assert work.batches.get() == ports("a", "b") | scope_of(TargetKind.KEY, ["old", "older"])
    work.end()
    lane.wait(ticket, FOREVER)
    assert lane.drain(0) == []


def test_after_one_wait_has_run_out_nobody_waits_until_a_success(lane, work, caplog):
    lane.wait(lane.add(ports("a")), 0.01)
    assert work.batches.get() == ports("a")
    lane.wait(lane.add(scope_of(TargetKind.PORTS_OF_QOS_POLICY, "q")), FOREVER)
    assert lane.drain(0) == ["port a", "ports of qos policy q"]

    work.end()
    work.end()

    assert lane.drain(FOREVER) == []
    assert caplog.messages == [
        "Calico driver deferred port a: no answer within 0.01 s",
        "Calico driver deferred ports of qos policy q: no answer within 0.01 s",
        "Calico driver has recovered: wrote a backlog of 2",
    ]


def test_a_setback_is_retried_and_logged_once(lane, work, caplog):
    lane.add(ports("a"))
    for _ in range(2):
        work.end(Setback(work.batches.get(), "down"))
    work.end()

    assert lane.drain(FOREVER) == []
    assert caplog.messages == [
        "Calico driver deferred port a: down",
        "Calico driver has recovered: wrote a backlog of 1",
    ]


def test_an_object_that_always_fails_does_not_hold_up_the_others():
    written, is_cured = queue.Queue(), False

    def work(scope):
        if ports("bad") <= scope and not is_cured:
            return Setback(scope, "refused")
        written.put(scope)
        return None

    lane = Lane(work)
    lane.add(ports("bad", "good"))

    assert written.get() == ports("good")
    is_cured = True
    assert lane.drain(FOREVER) == []
