import logging

import pytest

from networking_calico.errors import Error
from networking_calico.model.resources import Stored
from networking_calico.resync.journal import HookJournal, Journal
from networking_calico.resync.plan import Notice
from networking_calico.tests.unit.samples import KEYSPACE, PORT, endpoint_of, stored


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.DEBUG, "networking_calico")
    return lambda: [f"{record.levelname} {record.getMessage()}" for record in caplog.records]


def test_each_change_gets_one_line_in_exactly_these_forms(changes, logged):
    for change in changes:
        Journal().changed(change)

    assert logged() == [
        "INFO Resync creating Subnet /calico/dhcp/v2/no-region/subnet/s1 in etcd",
        'INFO Resync updating WorkloadEndpoint h-openstack-vm-p1 in etcd: old={"a": 1}, new={}',
        "INFO Resync deleting NetworkPolicy ossg.default.g1 from etcd",
    ]


def test_a_dry_run_says_would(changes, logged):
    for change in changes:
        Journal().would_change(change)

    assert logged() == [
        "INFO Resync would create Subnet /calico/dhcp/v2/no-region/subnet/s1 in etcd",
        'INFO Resync would update WorkloadEndpoint h-openstack-vm-p1 in etcd: old={"a": 1}, new={}',
        "INFO Resync would delete NetworkPolicy ossg.default.g1 from etcd",
    ]


def test_a_correct_resource_is_logged_at_debug_only(logged):
    Journal().correct([KEYSPACE.policy("g1").key], KEYSPACE)

    assert logged() == ["DEBUG Resync found NetworkPolicy ossg.default.g1 correct in etcd"]


@pytest.mark.parametrize(
    ("journal", "start"), [(Journal(), "WARNING Resync"), (HookJournal(), "DEBUG Calico driver")]
)
def test_a_setback_is_a_warning_to_a_resync_and_routine_to_a_hook(changes, logged, journal, start):
    journal.lost_race(changes[2])
    journal.failed(changes[2], Error("etcd is full"))

    subject = "NetworkPolicy ossg.default.g1 from etcd"
    assert logged() == [
        f"{start} lost a race to delete {subject}: it will look again",
        f"{start} failed to delete {subject}: etcd is full",
    ]


def test_only_a_resync_sums_up_each_phase(result, logged):
    HookJournal().finished(result)
    Journal().finished(result)

    assert [line.partition(":")[0] for line in logged()] == [
        f"INFO Resync phase {phase} done" for phase in ("subnets", "policy", "endpoints")
    ]
    assert logged()[-1].endswith("correct=10 updated=1 deleted=0 created=0")


@pytest.mark.parametrize(
    "name", ["сеть", "n" * 255, "%s \"'", "a\nResync deleting", "a\r\033[2J\x85\u2028"], ids=ascii
)
def test_whatever_the_name_an_event_takes_one_line(changes, logged, name):
    endpoint = endpoint_of(PORT._replace(device_id=name, network_name=name))
    [(key, new)] = stored(endpoint).items()
    old = Stored(name.encode() + b"\xff", 7)
    change = changes[1]._replace(place=endpoint.place, old=old, new=new.value)
    journal = Journal()

    journal.changed(change)
    journal.would_change(change)
    journal.lost_race(change)
    journal.correct([key], KEYSPACE)
    journal.warning(Notice("port", "p1", name))

    assert [line.isprintable() for line in logged()] == [True] * 5
