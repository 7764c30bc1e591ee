"""The leader compacts etcd when its history has grown large, whoever wrote it."""

import pytest

from networking_calico.drift import detect
from networking_calico.tests.rig.etcd_client import CompactedError
from networking_calico.tests.rig.waiting import eventually

MB = 1_000_000


@pytest.fixture
def grown(watched, monkeypatch):
    """An earlier leader had seen 249 MB of history."""
    monkeypatch.setattr(detect, "CHORES_SECONDS", 0)
    watched.database.execute("UPDATE calico_markers SET history_bytes = :size", size=249 * MB)
    return watched


def write_and_await_checkpoint(cloud, megabytes):
    for _ in range(megabytes):
        cloud.etcd.put("/calico/anyones", bytes(MB))
    written = cloud.etcd.revision()
    eventually(lambda: cloud.watcher.step() or cloud.marker.row.read().checked_revision >= written)
    cloud.marker.advance()
    eventually(lambda: cloud.watcher.step() or cloud.marker.row.read().checked_revision > written)


def has_history_since(cloud, revision):
    try:
        cloud.etcd.history("", revision)
    except CompactedError:
        return False
    return True


def test_a_large_history_is_compacted_but_for_its_latest_part(grown):
    start = grown.etcd.revision()
    grown.elect()

    write_and_await_checkpoint(grown, 2)

    assert not has_history_since(grown, start - 2)
    assert has_history_since(grown, start)
    assert grown.check("history")["summary"].startswith("at most 2 MB")


def test_with_a_period_of_0_status_warns_until_someone_else_compacts(grown):
    grown.site.configure(calico={"etcd_compaction_period_mins": 0})
    grown.database.execute("UPDATE calico_markers SET history_bytes = :size", size=300 * MB)
    start = grown.etcd.revision()
    grown.elect(compaction_period=0)

    write_and_await_checkpoint(grown, 1)

    assert has_history_since(grown, start - 2)
    assert "etcd_compaction_period_mins" in grown.check("history")["cure"]

    grown.etcd.compact()
    write_and_await_checkpoint(grown, 1)
    assert grown.check("history")["status"] == "ok"
