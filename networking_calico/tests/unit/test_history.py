from networking_calico.etcd.compaction import History
from networking_calico.etcd.store import Event
from networking_calico.tests.rig.clock import Clock

MB = 1_000_000


def history_of_a_megabyte_a_minute():
    """Revision n was written in minute n, and minute 10 has just ended."""
    clock = Clock()
    history = History(0, 0, clock)
    for revision in range(1, 11):
        history.add([Event("key", revision, bytes(MB))])
        clock.now += 60
    return history


def test_what_is_kept_is_the_last_minutes_or_as_much_of_them_as_fits():
    history = history_of_a_megabyte_a_minute()

    assert history.revision_to_keep_from(seconds=300, most_bytes=100 * MB) == 5
    assert history.revision_to_keep_from(seconds=300, most_bytes=3 * MB) == 8


def test_what_anyone_has_compacted_no_longer_counts():
    history = history_of_a_megabyte_a_minute()

    history.forget_compacted(lambda revision: revision < 8)

    assert history.size // MB == 3
