import logging

import pytest

from networking_calico.model.compare import Difference
from networking_calico.model.plan import Miss, Notice, Outcome
from networking_calico.model.resources import Stored
from networking_calico.reconciler.outcome import ChangeLog
from networking_calico.tests.unit.samples import KEYSPACE, PORT, endpoint_of, stored
from networking_calico.util.errors import Error

LOG = ChangeLog(KEYSPACE)


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.DEBUG, "networking_calico")
    return lambda: [f"{record.levelname} {record.getMessage()}" for record in caplog.records]


def test_each_change_gets_one_line_in_exactly_these_forms(changes, logged):
    LOG.outcome(Outcome(changes=changes))

    assert logged() == [
        "INFO Resync creating Subnet /calico/dhcp/v2/no-region/subnet/s1 in etcd",
        'INFO Resync updating WorkloadEndpoint h-openstack-vm-p1 in etcd: old={"a": 1}, new={}',
        "INFO Resync deleting NetworkPolicy ossg.default.g1 from etcd",
    ]


def test_a_dry_run_says_would(changes, logged):
    LOG.outcome(Outcome(changes=changes), dry_run=True)

    assert logged() == [
        "INFO Resync would create Subnet /calico/dhcp/v2/no-region/subnet/s1 in etcd",
        'INFO Resync would update WorkloadEndpoint h-openstack-vm-p1 in etcd: old={"a": 1}, new={}',
        "INFO Resync would delete NetworkPolicy ossg.default.g1 from etcd",
    ]


def test_a_correct_resource_is_logged_at_debug_only(logged):
    LOG.correct([KEYSPACE.policy("g1").key])

    assert logged() == ["DEBUG Resync found NetworkPolicy ossg.default.g1 correct in etcd"]


def test_a_write_that_loses_or_fails_is_a_warning(changes, logged):
    LOG.outcome(Outcome(missed=[(changes[2], miss) for miss in Miss], error=Error("etcd is full")))

    subject = "NetworkPolicy ossg.default.g1 from etcd"
    assert logged() == [
        f"WARNING Resync lost a race to delete {subject}: it will look again",
        f"WARNING Resync failed to delete {subject}: etcd is full",
    ]


def test_a_large_value_is_cut(changes, logged):
    LOG.outcome(Outcome(changes=[changes[1]._replace(new=b"x" * 1_000_000, differences=())]))

    assert logged()[0].endswith(f"new={'x' * 8000}... (1000000 bytes)")


def test_of_a_large_value_the_parts_that_differ_are_shown(changes, logged):
    added = Difference("spec.ingress", [], [{"action": "Allow"}])

    LOG.outcome(Outcome(changes=[changes[1]._replace(new=b"x" * 9000, differences=(added,))]))

    assert logged()[0].endswith(
        ': old={"spec.ingress":[]}, new={"spec.ingress":[{"action":"Allow"}]}'
    )


def test_each_phase_is_summed_up(report_of, outcome, logged):
    LOG.summary([], report_of(outcome).phases, dry_run=False)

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
    change = changes[1]._replace(etcd_key=endpoint.etcd_key, old=old, new=new.value)

    LOG.outcome(
        Outcome(
            correct=[key],
            changes=[change],
            missed=[(change, Miss.LOST_RACE)],
            notices=[Notice("port", "p1", name)],
        )
    )
    LOG.outcome(Outcome(changes=[change]), dry_run=True)

    assert [line.isprintable() for line in logged()] == [True] * 5
