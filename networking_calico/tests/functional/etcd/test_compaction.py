import logging
import os

import pytest

from networking_calico.etcd.compaction import LAST_KEY, TRIGGER_KEY, Compactor
from networking_calico.etcd.election import granted_seconds
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Store
from networking_calico.tests.rig.etcd import Etcd

PERIOD = 600


@pytest.fixture
def client(etcd, connect):
    return connect(etcd)


def check(client, min_revisions=0):
    Compactor(Store(client), PERIOD, min_revisions).check_if_due()


def end_period(etcd, writes=5):
    for _ in range(writes):
        etcd.put("/calico/busy", "x")
    etcd.revoke(etcd.lease_of(TRIGGER_KEY))


def is_compacted(client, revision):
    try:
        Store(client).get(["/calico/busy"], revision)
    except RevisionGoneError:
        return True
    return False


def test_the_first_check_only_notes_the_revision_and_the_next_compacts_to_it(etcd, client):
    check(client)
    first_check = etcd.revision()
    assert (etcd.raw(LAST_KEY), etcd.get(TRIGGER_KEY)) == (b"0", os.getpid())
    assert granted_seconds(client, etcd.lease_of(TRIGGER_KEY)) == PERIOD

    check(client)
    assert etcd.revision() == first_check

    end_period(etcd)
    check(client)
    assert etcd.get(LAST_KEY) == first_check
    assert [is_compacted(client, first_check + offset) for offset in (-1, 0)] == [True, False]


def test_the_minimum_of_revisions_is_kept(etcd, client):
    for _ in range(20):
        etcd.put("/calico/busy", "x")
    check(client)
    end_period(etcd)
    before = etcd.revision()

    check(client, min_revisions=15)

    assert etcd.get(LAST_KEY) == before - 15


@pytest.mark.parametrize(
    ("last", "trigger_seconds"),
    [("99999999999", None), ("junk", None), ("2", 0), ("2", 2 * PERIOD)],
    ids=["in the future", "no number", "no lease", "too long a lease"],
)
def test_keys_from_a_restore_start_it_again_from_0(etcd, client, last, trigger_seconds):
    etcd.put(LAST_KEY, last)
    if trigger_seconds is not None:
        etcd.put(TRIGGER_KEY, "1", trigger_seconds and etcd.grant(trigger_seconds))

    check(client)

    assert etcd.raw(LAST_KEY) == b"0"
    assert granted_seconds(client, etcd.lease_of(TRIGGER_KEY)) == PERIOD


def test_it_is_no_fault_when_someone_else_compacted_first(etcd, client, caplog):
    caplog.set_level(logging.INFO)
    check(client)
    end_period(etcd)
    etcd.compact()

    check(client)

    assert "already compacted" in caplog.text
    assert etcd.lease_of(TRIGGER_KEY)


def test_a_user_who_may_not_compact_still_ends_the_check(folder, connect, caplog):
    caplog.set_level(logging.INFO)
    with Etcd(folder) as etcd:
        etcd.enable_auth("neutron", "secret")
        client = connect(etcd, username="neutron", password="secret")
        check(client)
        end_period(etcd)

        check(client)

        # Compaction needs root from etcd 3.4.42, 3.5.28 and 3.6.9 on.
        was_refused = "refused to be compacted" in caplog.text
        assert (etcd.get(LAST_KEY) == 0) == was_refused
        assert is_compacted(client, 1) != was_refused
        assert etcd.lease_of(TRIGGER_KEY)
