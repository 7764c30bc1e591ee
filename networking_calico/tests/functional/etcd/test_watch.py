"""Whatever happens to the connection, the watch ends up having told of every change."""

import pytest

from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Store, watch
from networking_calico.tests.rig.certificates import make_certificates
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.waiting import eventually
from networking_calico.util.errors import UnavailableError

PREFIX = "/calico/watched/"


class Follower:
    """Keeps a copy of the prefix, from nothing but what the watch says."""

    def __init__(self, client):
        self._store = Store(client)
        self._read_afresh()

    def _read_afresh(self):
        self.revision = self._store.revision()
        pages = self._store.scan(PREFIX, self.revision)
        self.copy = {key: stored.value for page in pages for key, stored in page.items()}

    def connection(self):
        return watch(self._store.client, PREFIX, self.revision)

    def apply(self, events):
        self.revision = events[-1].revision
        for key, _, value in events:
            if value is None:
                self.copy.pop(key, None)
            else:
                self.copy[key] = value

    def reaches(self, **values):
        expected = {PREFIX + name: value for name, value in values.items()}

        def follow_one_connection():
            try:
                for events in self.connection():
                    self.apply(events)
                    if self.copy == expected:
                        break
            except RevisionGoneError:
                self._read_afresh()
            except UnavailableError:
                pass
            return self.copy == expected

        return eventually(follow_one_connection, 60)


@pytest.fixture
def follower(etcd, connect):
    etcd.put_many({PREFIX + "old": "1", PREFIX + "kept": "1", "/calico/watched0": "outside"})
    return Follower(connect(etcd, timeout=2))


def test_it_follows_on_from_its_snapshot_and_repeats_nothing(etcd, follower):
    etcd.put(PREFIX + "new", "")
    etcd.delete(PREFIX + "old")

    assert follower.reaches(kept=b"1", new=b"")
    assert list(follower.connection()) == []


@pytest.mark.parametrize("later_writes", [0, 3], ids=["at the deletion", "past it"])
def test_a_deletion_is_noticed_after_a_compaction(etcd, follower, later_writes):
    etcd.delete(PREFIX + "old")
    for _ in range(later_writes):
        etcd.put("/calico/elsewhere", "x")
    etcd.compact()

    with pytest.raises(RevisionGoneError):
        list(follower.connection())
    assert follower.reaches(kept=b"1")


def test_a_restart_of_etcd_ends_the_connection_and_loses_nothing(etcd, follower):
    etcd.put(PREFIX + "kept", "2")
    connection = follower.connection()
    follower.apply(next(connection))

    etcd.kill()
    with pytest.raises(UnavailableError):
        list(connection)
    etcd.start()
    etcd.delete(PREFIX + "old")

    assert follower.reaches(kept=b"2")


def test_a_silent_connection_is_given_up(etcd, follower):
    etcd.put(PREFIX + "kept", "2")
    connection = follower.connection()
    follower.apply(next(connection))

    etcd.pause()
    assert list(connection) == []
    etcd.resume()
    etcd.delete(PREFIX + "old")

    assert follower.reaches(kept=b"2")


def test_a_very_large_message_arrives_whole(etcd, follower):
    values = {f"key{number}": b"x" * 5000 for number in range(2000)}
    etcd.put_many({PREFIX + name: value for name, value in values.items()})

    assert follower.reaches(old=b"1", kept=b"1", **values)


def test_an_etcd_restored_to_an_earlier_revision_is_read_afresh(folder, connect):
    with Etcd(folder / "long") as long_lived, Etcd(folder / "restored") as restored:
        for _ in range(5):
            long_lived.put(PREFIX + "lost", "1")
        restored.put(PREFIX + "found", "1")
        restored.urls = [*long_lived.urls, *restored.urls]
        follower = Follower(connect(restored, timeout=2))

        long_lived.stop()
        assert follower.reaches(found=b"1")


def test_lost_quorum_ends_the_connection_and_loses_nothing(folder, connect):
    with Etcd(folder, members=3) as etcd:
        follower = Follower(connect(etcd, timeout=30))
        etcd.put(PREFIX + "old", "1")
        connection = follower.connection()
        follower.apply(next(connection))

        for member in etcd.members[1:]:
            member.kill()
        with pytest.raises(UnavailableError, match="no leader"):
            list(connection)
        etcd.start()
        etcd.delete(PREFIX + "old")

        assert follower.reaches()


def test_it_logs_in_again_over_tls(folder, connect):
    tls = make_certificates(folder)
    with Etcd(folder, tls=tls) as etcd:
        etcd.enable_auth("neutron", "secret")
        client = connect(
            etcd, timeout=5, ca_file=str(tls.ca), username="neutron", password="secret"
        )
        follower = Follower(client)

        etcd.restart()
        etcd.put(PREFIX + "new", "1")

        assert follower.reaches(new=b"1")
