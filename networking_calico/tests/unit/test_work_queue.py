import operator
import queue
import threading

import pytest

from networking_calico.felix.work_queue import NameBatch, WorkQueue
from networking_calico.tests.rig.clock import Clock
from networking_calico.tests.rig.waiting import eventually
from networking_calico.util.errors import Error, UnavailableError


class Writer:
    """Holds each write until the test ends it."""

    def __init__(self):
        self.begun, self._endings = queue.Queue(), queue.Queue()

    def __call__(self, name, value):
        self.begun.put((name, value))
        if error := self._endings.get():
            raise error

    def end(self, error=None):
        self._endings.put(error)

    def next(self):
        self.end()
        return self.begun.get()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def writer():
    return Writer()


@pytest.fixture
def make(writer, clock):
    """A queue whose first write, of "busy", is in progress."""
    over = threading.Event()

    def busy_queue(threads=1, merge=operator.add):
        made = WorkQueue("status", "the bus", writer, merge, threads, over.is_set, clock)
        made.add("busy", "0")
        assert writer.begun.get() == ("busy", "0")
        return made

    yield busy_queue
    over.set()
    writer.end()


def test_live_events_go_first_and_repeats_merge(make, writer):
    work = make()
    work.add("snapshot", "1", live=False)
    work.add("promoted", "1", live=False)
    work.add("live", "1")
    work.add("promoted", "2")
    work.add("live", "2", live=False)

    assert [writer.next() for _ in range(3)] == [
        ("live", "12"),
        ("promoted", "12"),
        ("snapshot", "1"),
    ]


def test_a_name_is_never_written_by_two_threads_at_once(make, writer):
    work = make(threads=2)
    work.add("busy", "again")
    work.add("other", "1")
    assert writer.begun.get() == ("other", "1")

    writer.end()
    assert writer.next() == ("busy", "again")


def test_a_failed_write_waits_for_its_back_off_while_others_go_on(make, writer, clock, caplog):
    work = make()
    work.add("other", "1")
    writer.end(Error("the database is away"))
    assert writer.begun.get() == ("other", "1")

    clock.now += 1
    assert writer.next() == ("busy", "0")
    assert caplog.messages == ["Will try again to write the status of busy: the database is away"]


def test_a_failed_write_merges_with_what_came_meanwhile(make, writer):
    make().add("busy", "1")
    writer.end(RuntimeError())

    assert writer.begun.get() == ("busy", "01")


def test_it_warns_when_it_falls_behind(make, writer, clock, caplog):
    work = make()
    for name in ("first", "second", "third"):
        work.add(name, "1")
    clock.now += 6
    assert writer.next() == ("first", "1")
    clock.now += 6

    assert eventually(lambda: caplog.messages) == [
        "Writing status is falling behind: 2 are waiting, the oldest for 12 s"
    ]


def test_it_warns_each_minute_while_its_only_writer_is_stuck(make, clock, caplog):
    make().add("waiting", "1")
    warning = "Writing the status of busy has been stuck for {} s, and 1 more are waiting. Check {}"

    clock.now += 10
    eventually(lambda: caplog.messages)
    clock.now += 60

    eventually(lambda: len(caplog.messages) > 1)
    assert caplog.messages == [warning.format(seconds, "the bus") for seconds in (10, 70)]


def test_heartbeats_that_outrun_the_writer_are_stored_once_and_a_restart_is_not_lost(make, writer):
    work = make(merge=operator.or_)
    for second in range(50):
        work.add("host", second == 3)
    work.add("last", False)

    assert writer.next() == ("host", True)
    assert writer.next()[0] == "last"


@pytest.mark.parametrize(
    ("error", "expected"),
    [(UnavailableError("no database"), {"a", "b", "c"}), (ValueError("a bad name"), {"c"})],
)
def test_a_batch_is_kept_through_an_outage_but_not_through_a_bug(error, expected):
    errors, handled = [error], []

    def handle(names):
        if errors:
            raise errors.pop()
        handled.append(set(names))

    batch = NameBatch(handle)
    batch.add("a", "b", "a")
    with pytest.raises(type(error)):
        batch.step()
    batch.add("c")
    batch.step()
    batch.step()

    assert handled == [expected]
