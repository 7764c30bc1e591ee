"""The rig's ways to lose etcd's data leave the history that the real events leave."""

import pytest

from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.etcd_client import EtcdError


@pytest.fixture
def cluster(folder):
    with Etcd(folder, members=3) as etcd:
        etcd.put("/old", "kept")
        yield etcd


def test_a_restore_goes_back_or_catches_up_or_leaves_no_history(cluster):
    snapshot, saved = cluster.snapshot(), cluster.revision()
    cluster.put("/new", "lost")

    cluster.restore(snapshot)
    assert (cluster.dump(), cluster.revision()) == ({"/old": "kept"}, saved)

    cluster.restore(snapshot, revision=saved + 20)
    assert cluster.dump() == {"/old": "kept"}
    assert cluster.revision() >= saved + 20
    assert cluster.history("/old", since_revision=1) == ["PUT"]

    cluster.restore(snapshot, revision=saved + 20, compacted=True)
    assert cluster.dump() == {"/old": "kept"}
    with pytest.raises(EtcdError, match="compact_revision"):
        cluster.history("/old", since_revision=saved)


def test_wiped_data_starts_again_from_the_first_revision(cluster):
    cluster.wipe_data()

    assert (cluster.dump(), cluster.revision()) == ({}, 1)
