import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from networking_calico.model import felix
from networking_calico.model.felix import ACTIVE, DOWN, ERROR, BoundPort, Heartbeat, ReportKey
from networking_calico.model.keys import Keyspace

WEST = Keyspace("west")
HOST = "/calico/felix/v2/region-west/host/h-1"
PORT = BoundPort("p", DOWN, "here", "vm")
MIGRATING = PORT._replace(migrating_to="there")
OWN, ELSEWHERE = ReportKey("here", "vm", "p"), ReportKey("there", "vm", "p")
OF_OLD_DEVICE = ReportKey("here", "old", "p")


@pytest.mark.parametrize(
    ("rest", "parsed"),
    [
        ("/status", ReportKey("h-1")),
        ("/workload/openstack/openstack-region-west%2fa%25b/endpoint/p", ("h-1", "a%b", "p")),
        ("/workload/openstack/openstack%2fvm/endpoint/p", None),
        ("/workload/k8s/openstack-region-west%2fvm/endpoint/p", None),
        ("/last_reported_status", None),
        ("/endpoint/eth0", None),
    ],
)
def test_keys(rest, parsed):
    assert felix.parse_key(WEST, HOST + rest) == parsed


@given(st.builds(ReportKey, *[st.text("%25f/-a", min_size=1)] * 3))
def test_status_keys_parse_back(key):
    assert felix.parse_key(WEST, felix.status_key(WEST, key)) == key


@pytest.mark.parametrize(
    "value", [b"", b"{", b"[]", b"\xff", b'{"status": []}', b'{"status": "UP"}']
)
def test_a_malformed_status_says_nothing(value):
    assert felix.parse_status(value) is None


def test_heartbeats():
    whole = b'{"time": "2026-01-02T04:04:05+01:00", "first_update": true}'
    time = datetime.datetime.fromisoformat("2026-01-02T03:04:05")
    assert felix.parse_heartbeat(whole) == Heartbeat(True, time)
    assert felix.parse_heartbeat(b'{"time": 5}') == Heartbeat(False, None)
    assert felix.parse_heartbeat(b"null") is None


NOW = datetime.datetime.fromisoformat("2026-01-02T03:04:05")


def ago(seconds):
    return NOW - datetime.timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("heartbeat", "stored", "is_news"),
    [
        (Heartbeat(False, ago(5)), None, True),
        (Heartbeat(False, ago(5)), ago(50), True),
        (Heartbeat(False, None), ago(50), True),
        (Heartbeat(True, ago(5)), ago(10), True),
        (Heartbeat(False, ago(5)), ago(10), False),
        (Heartbeat(True, ago(80)), ago(79), False),
    ],
    ids=["new host", "soon dead", "no time", "restarted", "alive until the next", "already stored"],
)
def test_which_heartbeats_of_a_snapshot_neutron_needs(heartbeat, stored, is_news):
    assert heartbeat.is_news(stored, NOW, agent_down_time=75) is is_news


@pytest.mark.parametrize(
    ("port", "reports", "touched", "wanted"),
    [
        (PORT, {OWN: ACTIVE}, [], ACTIVE),
        (PORT, {OWN: None}, [OWN], None),
        (PORT, {ELSEWHERE: DOWN}, [ELSEWHERE], None),
        (PORT, {}, [], None),
        (PORT, {}, [OWN], ERROR),
        (PORT, {}, [OF_OLD_DEVICE], None),
        (MIGRATING, {OWN: ACTIVE, ELSEWHERE: DOWN}, [ELSEWHERE], ACTIVE),
        (MIGRATING, {OWN: ERROR, ELSEWHERE: ACTIVE}, [OWN], ERROR),
        (MIGRATING._replace(is_bound=False), {OWN: ACTIVE}, [OWN], None),
        (PORT._replace(wants_endpoint=False), {OWN: ACTIVE}, [OWN], None),
        (PORT._replace(wants_endpoint=False), {}, [OF_OLD_DEVICE], DOWN),
        (PORT._replace(wants_endpoint=False), {}, [ELSEWHERE], None),
    ],
)
def test_wanted_status(port, reports, touched, wanted):
    assert felix.wanted_status(port, reports, touched) == wanted


@pytest.mark.parametrize(
    ("port", "reports", "is_ready"),
    [
        (MIGRATING, {ELSEWHERE: DOWN}, True),
        (MIGRATING, {ELSEWHERE: ACTIVE}, True),
        (MIGRATING, {ELSEWHERE: ERROR}, False),
        (MIGRATING, {ELSEWHERE: None}, False),
        (MIGRATING, {OWN: ACTIVE}, False),
        (MIGRATING._replace(is_bound=False), {ELSEWHERE: DOWN}, True),
        (MIGRATING._replace(wants_endpoint=False), {}, True),
        (PORT._replace(wants_endpoint=False), {}, False),
        (PORT, {ELSEWHERE: ACTIVE}, False),
    ],
)
def test_when_a_migration_may_go_on(port, reports, is_ready):
    assert felix.target_is_ready(port, reports) is is_ready


@pytest.mark.parametrize(
    ("name", "is_storable"),
    [
        ("h" * 255, True),
        ("h\u00f4te-\u4e00", True),
        ("h" * 256, False),
        (b"h\xff".decode(errors="surrogateescape"), False),
        ("h\0", False),
        ("h\U0001f600", False),
    ],
    ids=["longest", "accented", "too long", "not UTF-8", "NUL", "four bytes"],
)
def test_which_names_neutron_can_store(name, is_storable):
    assert felix.is_storable(name) is is_storable
