"""A new etcd, a stray member, and an etcd that earlier formats have written."""

import pytest

from networking_calico.etcd import wire
from networking_calico.etcd.client import UnpairedError
from networking_calico.etcd.store import Store
from networking_calico.mirror.ports import PORT
from networking_calico.pairing.state import Side
from networking_calico.pairing.verdicts import Verdict
from networking_calico.tests.functional.pairing.conftest import (
    check,
    stop_workers_a_while_ago,
    workers_running,
)
from networking_calico.tests.rig.keys import ENDPOINTS, MARKER_KEY, PAIR_KEY
from networking_calico.util.errors import UnavailableError


def test_a_new_etcd_is_filled_with_no_alarm_and_taken_up_after_the_last_server_has_moved(
    production, other_etcd, server_on
):
    old, port = production.server, production.cloud.ports[0]
    with workers_running(production, old):
        production.configure(calico=other_etcd.options)
        filled, moved = production.command(), server_on(production)
        assert filled.returncode == 0
        assert other_etcd.count(ENDPOINTS) == 4
        assert "keeping another etcd in step" in filled.result["warnings"][0]["reason"]
        assert "Restart Felix" not in filled.stderr

        production.update_port(0, mac_address="fa:16:3e:00:00:01")
        assert isinstance(moved.hook(PORT, port), UnpairedError)
        old.work()
        assert production.etcd.get(production.key_of(0))["spec"]["mac"] == "fa:16:3e:00:00:01"
        assert old.marker.check().state.resets == 0

    stop_workers_a_while_ago(production)
    moved.marker.advance(as_worker=True)

    assert moved.marker.check().state.unrepaired is Side.ETCD
    with pytest.raises(UnpairedError):
        old.marker.advance(as_worker=True)
    assert production.command().returncode == 0
    assert other_etcd.get(production.key_of(0))["spec"]["mac"] == "fa:16:3e:00:00:01"
    assert moved.marker.compare().expected_state.resets == 1
    assert moved.marker.compare().expected_state.unrepaired is Side.NEITHER


@pytest.mark.parametrize("holds", ["nothing", "a snapshot"])
def test_a_stray_member_is_named_and_never_written_to(
    production, other_etcd, server_on, no_watch, capsys, holds
):
    if holds == "a snapshot":
        other_etcd.restore(production.etcd.snapshot())
    production.server.marker.advance()
    production.configure(calico={"etcd_endpoints": [*other_etcd.urls, *production.etcd.urls]})
    server, before = server_on(production), other_etcd.revision()
    named = check("etcd", production.write_conf(), capsys)
    assert named["status"] == "warning"
    assert other_etcd.urls[0] in named["summary"]
    assert server.hook(PORT, production.cloud.ports[0]) is None

    production.etcd.stop()
    stop_workers_a_while_ago(production)
    production.update_port(0, mac_address="fa:16:3e:00:00:01")
    assert "a cluster of its own" in str(server.hook(PORT, production.cloud.ports[0]))
    assert production.command().returncode == 1
    production.etcd.start()
    server.work()

    assert production.etcd.get(production.key_of(0))["spec"]["mac"] == "fa:16:3e:00:00:01"
    assert other_etcd.revision() == before
    assert server.marker.compare().expected_state.resets == 0


def test_a_stray_member_is_neither_watched_nor_compacted(production, other_etcd, server_on):
    production.configure(calico={"etcd_endpoints": [*other_etcd.urls, *production.etcd.urls]})
    client = server_on(production).store.client
    for number in range(3):
        other_etcd.put("/stray", str(number))

    replies = client.stream("watch", {"create_request": wire.prefix_range("/")})
    assert wire.revision_of(next(replies)) == production.etcd.revision()
    replies.close()

    client.prefer(other_etcd.urls[0])
    production.etcd.stop()
    with pytest.raises(UnavailableError):
        client.call("kv/compaction", {"revision": 3})
    assert Store(client.for_each_member[0]).get(["/stray"], 2)["/stray"].value == b"0"


def test_a_snapshot_with_no_id_from_after_a_rollback_is_etcds_loss(production, no_watch):
    def as_format_2_leaves_it(serial):
        production.etcd.delete(PAIR_KEY)
        production.etcd.put(MARKER_KEY, f"{serial} 0")

    as_format_2_leaves_it(1000)
    production.database.execute(
        "UPDATE calico_markers SET serial = 1000, revision = :at", at=production.etcd.revision()
    )
    production.server.marker.advance()

    as_format_2_leaves_it(900)

    assert production.server.marker.check().state.unrepaired is Side.ETCD


def test_a_pair_of_format_2_gets_an_id_with_no_alarm(production):
    production.etcd.delete(PAIR_KEY)
    production.database.execute("UPDATE calico_markers SET pair_id = '', pair_earlier = '{}'")

    production.server.marker.advance()

    state = production.server.marker.compare().expected_state
    assert production.etcd.get(PAIR_KEY)["id"] == state.pair_id
    assert state.resets == 0


def test_a_wipe_that_a_server_of_format_2_has_dealt_with_is_in_step(production):
    production.etcd.wipe()
    production.etcd.put(MARKER_KEY, "7 0")
    production.database.execute(
        "UPDATE calico_markers SET serial = 7, revision = :at", at=production.etcd.revision()
    )

    production.server.marker.advance()

    finding = production.server.marker.check()
    assert finding.verdict is Verdict.IN_STEP
    assert finding.state.resets == 0
    assert production.etcd.get(PAIR_KEY)["id"] == finding.state.pair_id


def test_a_crash_between_the_row_and_the_key_locks_nobody_out(production, no_watch):
    production.database.execute(
        "UPDATE calico_markers SET pair_earlier = :left, pair_id = 'new', revision = 0",
        left=f'{{"{production.etcd.get(PAIR_KEY)["id"]}": 2}}',
    )

    assert production.server.marker.check().verdict is Verdict.IN_STEP
    assert production.etcd.get(PAIR_KEY)["id"] == "new"
