import pytest

from networking_calico.etcd.election import (
    ELECTION_STEP_SECONDS,
    LEASE_SECONDS,
    Election,
    granted_seconds,
)
from networking_calico.tests.rig.clock import Clock
from networking_calico.tests.rig.keys import ELECTION_KEY
from networking_calico.util.errors import UnavailableError


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def one(etcd, connect, clock):
    return Election(connect(etcd), ELECTION_KEY, "one:1", clock)


@pytest.fixture
def two(etcd, connect, clock):
    return Election(connect(etcd), ELECTION_KEY, "two:2", clock)


def test_the_first_leads_and_the_second_follows_at_its_next_step(etcd, one, two):
    term = one.step()
    assert (term.is_over(), two.step(), etcd.get(ELECTION_KEY)) == (False, None, "one:1")

    one.resign()

    assert term.is_over()
    assert two.step()
    assert etcd.get(ELECTION_KEY) == "two:2"


def test_the_key_is_kept_as_calicos_own_driver_expects(etcd, connect, one, clock):
    term = one.step()
    assert 0 < granted_seconds(connect(etcd), etcd.lease_of(ELECTION_KEY)) < 20

    for _ in range(3):
        written_at = etcd.revisions()[ELECTION_KEY]
        for _ in range(int(10 / ELECTION_STEP_SECONDS)):
            clock.now += ELECTION_STEP_SECONDS
            assert one.step() is None
        assert etcd.revisions()[ELECTION_KEY] > written_at
    assert not term.is_over()


def test_a_key_that_another_server_holds_is_never_touched(etcd, one):
    term = one.step()
    etcd.put(ELECTION_KEY, "upstream:7", etcd.grant(60))
    written_at = etcd.revisions()

    assert one.step() is None
    assert term.is_over()
    one.resign()
    assert etcd.revisions() == written_at


@pytest.mark.parametrize("loss", ["key deleted", "lease revoked"])
def test_a_lost_key_ends_the_term_and_the_next_is_a_new_one(etcd, one, loss):
    first = one.step()
    if loss == "key deleted":
        etcd.delete(ELECTION_KEY)
    else:
        etcd.revoke(etcd.lease_of(ELECTION_KEY))

    second = one.step()

    assert (first.is_over(), second.is_over()) == (True, False)


def test_a_leader_that_cannot_renew_stops_before_its_lease_could_run_out(etcd, one, clock):
    term = one.step()
    etcd.stop()
    clock.now += 5
    with pytest.raises(UnavailableError):
        one.step()
    assert not term.is_over()

    clock.now += LEASE_SECONDS - 5 - 1
    assert term.is_over()

    # The old lease outlived the restart. It is given up, rather than waited out.
    etcd.start()
    assert one.step()
    assert term.is_over()
