"""A copy of the database, whose config names production's etcd."""

import concurrent.futures
import time

import pytest

from networking_calico.etcd.client import UnpairedError
from networking_calico.mirror.groups import GROUP
from networking_calico.mirror.ports import PORT
from networking_calico.pairing import commands, verdicts
from networking_calico.pairing.monitor import Monitor
from networking_calico.pairing.state import Side
from networking_calico.pairing.verdicts import Verdict
from networking_calico.tests.functional.pairing.conftest import (
    ask,
    check,
    stop_workers_a_while_ago,
    workers_running,
)
from networking_calico.tests.rig.command import calico_resync
from networking_calico.tests.rig.keys import ELECTION_KEY, MARKER_KEY, PAIR_KEY, V3

OTHER_NEUTRON = "another Neutron, on production-1:42"


def test_the_commands_on_a_copy_write_nothing_while_production_runs(production, copy, capsys):
    before = production.etcd.revisions(V3)
    conf, port = copy.write_conf(), copy.cloud.ports[0]
    all_flags = [[], ["--port", port], ["--take-over"], ["--dry-run"]]

    with workers_running(production, production.server):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            runs = [pool.submit(calico_resync, "--config-file", conf, *f) for f in all_flags]
            _, explained = ask(conf, capsys, "explain", port)
        *writers, preview = (run.result() for run in runs)

    assert production.etcd.revisions(V3) == before
    assert [(o.returncode, OTHER_NEUTRON in o.result["error"]) for o in writers] == [(1, True)] * 3
    assert [change["action"] for change in preview.result["changes"]] == ["delete"]
    assert OTHER_NEUTRON in preview.result["warnings"][0]["reason"]
    assert explained["ports"][0]["first_broken"] == "database"
    assert "--port" not in explained["ports"][0]["cure"]


def test_a_copy_that_a_command_was_refused_on_stays_refused_once_production_stops(production, copy):
    before = production.etcd.revisions(V3)
    with workers_running(production, production.server):
        assert OTHER_NEUTRON in copy.command().result["error"]
    stop_workers_a_while_ago(production)

    later = copy.command()

    assert OTHER_NEUTRON in later.result["error"]
    assert production.etcd.revisions(V3) == before


def test_a_preview_leaves_a_copys_database_as_it_is(production, copy):
    before = copy.database.rows()

    with workers_running(production, production.server):
        preview = copy.command("--dry-run")

    assert OTHER_NEUTRON in preview.result["warnings"][0]["reason"]
    assert copy.database.rows() == before


def test_status_is_critical_for_pair_while_the_copys_workers_wait_for_another_leader_to_stop(
    production, copy, server_on, capsys
):
    """Production's database is down: its leader gives signs of life, but its marker is still."""
    server, conf = server_on(copy), copy.write_conf()
    monitor = Monitor(server.marker, server.processor.backends)
    assert check("pair", conf, capsys)["summary"].startswith("not known until a worker")

    for _ in range(3):
        production.etcd.put(ELECTION_KEY, "production-1:42")
        monitor.step()

    assert server.marker.compare().verdict is Verdict.LED_BY_ANOTHER
    pair = check("pair", conf, capsys)
    assert pair["status"] == "critical"
    assert "Calico driver writes nothing" in pair["cure"]

    copy.database.execute(
        "UPDATE calico_markers SET advanced_at = advanced_at - 60, "
        "worker_seen_at = worker_seen_at - 60"
    )
    assert check("pair", conf, capsys)["summary"].startswith("not known until a worker")


def test_a_read_only_server_is_refused_although_it_is_in_step(production):
    production.delete("ports", production.cloud.ports[0])
    production.database.execute("SET GLOBAL read_only = 1")
    try:
        refused, preview = production.command(), production.command("--dry-run")
    finally:
        production.database.execute("SET GLOBAL read_only = 0")

    assert refused.returncode == 1
    assert "read-only" in refused.result["error"]
    assert "read-only" in preview.result["warnings"][0]["reason"]
    assert production.etcd.get(production.key_of(0))


def test_a_copy_that_passed_for_a_restore_stops_when_production_starts_again(
    production, copy, server_on, no_watch
):
    server, marker_before = server_on(copy), production.etcd.raw(MARKER_KEY)
    server.marker.check()
    copy.update_port(1, mac_address="fa:16:3e:00:00:01")
    assert server.hook(PORT, copy.cloud.ports[1]) is None
    assert production.etcd.raw(MARKER_KEY) == marker_before

    production.server.marker.advance()

    # Its permit is still fresh, so it is etcd that refuses.
    assert isinstance(server.hook(PORT, copy.cloud.ports[0]), UnpairedError)
    assert production.etcd.get(production.key_of(0))
    assert len(server.rows()) == 1
    assert production.server.marker.check().state.resets == 0


def test_a_copy_that_has_counted_further_elsewhere_resyncs_nothing_unasked(
    production, copy, other_etcd, server_on, no_watch
):
    copy.configure(calico=other_etcd.options)
    elsewhere = server_on(copy).marker
    for _ in range(20):
        elsewhere.advance()
    assert elsewhere.note_repaired(resets=1).unrepaired is Side.NEITHER
    before = production.etcd.revision()

    copy.configure(calico=production.etcd.options)
    marker = server_on(copy).marker
    marker.advance(as_worker=True)

    finding = marker.check()
    assert finding.verdict is Verdict.DATABASE_RESTORED
    assert finding.state.unrepaired is Side.DATABASE
    assert production.etcd.revision() == before


def test_a_copy_is_remembered_until_it_takes_over_and_then_production_is_the_copy(
    production, copy, server_on, no_watch, capsys
):
    marker = server_on(copy).marker
    marker.check()
    production.server.marker.advance()
    assert marker.check().verdict is Verdict.COPY
    stop_workers_a_while_ago(production)

    assert "--take-over" in copy.command().result["error"]
    assert check("pair", copy.write_conf(), capsys)["status"] == "critical"
    assert "see the check 'pair'" in check("leader", copy.write_conf(), capsys)["cure"]
    assert copy.command("--take-over").returncode == 0

    assert production.etcd.get(production.key_of(0)) is None
    assert marker.check().verdict is Verdict.IN_STEP
    assert marker.compare().expected_state.unrepaired is Side.NEITHER
    assert production.server.marker.check().verdict is Verdict.DATABASE_RESTORED
    marker.advance()
    assert production.server.marker.check().verdict is Verdict.COPY


def test_a_remembered_copy_does_not_take_up_productions_wiped_etcd(
    production, copy, server_on, no_watch
):
    marker = server_on(copy).marker
    marker.check()
    production.server.marker.advance()
    marker.check()

    production.etcd.wipe()

    with pytest.raises(UnpairedError, match="another Neutron"):
        marker.advance()
    assert production.etcd.count() == 0


def test_a_cloud_that_has_met_anothers_etcd_does_not_take_it_up_once_it_is_wiped(
    production, no_watch
):
    production.etcd.put(PAIR_KEY, {"id": "theirs", "earlier": {}, "host": "their-host"})
    assert production.server.marker.check().verdict is Verdict.FOREIGN

    production.etcd.wipe()

    with pytest.raises(UnpairedError, match="their-host"):
        production.server.marker.advance()
    assert production.etcd.count() == 0


def test_a_dump_that_was_taken_during_a_restore_is_a_restore_too(
    production, copy, server_on, no_watch
):
    marker = server_on(copy).marker
    restored, dump = marker.check(), copy.database.rows()
    marker.accept(restored)

    copy.database.replace_rows(dump)

    assert server_on(copy).marker.check().verdict is Verdict.DATABASE_RESTORED


def test_a_large_change_just_after_a_restore_outlives_the_backups_rows(
    copy, server_on, monkeypatch
):
    server, group = server_on(copy), copy.cloud.groups[0]
    server.record(GROUP, group)
    copy.database.execute("UPDATE calico_pending SET created_at = created_at - 3600")
    copy.add_address_group(group, group, [f"10.9.{n // 250}.{n % 250}/32" for n in range(3000)])
    copy.etcd.put(MARKER_KEY, f"700 {int(time.time()) - 60}")

    assert isinstance(server.hook(GROUP, group), UnpairedError)
    monkeypatch.setattr(verdicts, "WATCH_SECONDS", 0)

    assert server.marker.check().verdict is Verdict.DATABASE_RESTORED
    assert [row["target"] for row in server.rows()] == [group]


def test_another_clouds_etcd_gets_no_write_until_it_is_taken_over(production, server_on):
    production.etcd.put(PAIR_KEY, {"id": "theirs", "earlier": {"": 1}, "host": "their-host"})
    stop_workers_a_while_ago(production)
    production.etcd.delete(production.key_of(0))
    server, before = server_on(production), production.etcd.revision()

    assert "belongs to another pair" in str(server.hook(PORT, production.cloud.ports[0]))
    assert "their-host" in production.command().result["error"]
    assert production.etcd.revision() == before

    assert production.command("--take-over").returncode == 0
    assert server.marker.check().verdict is Verdict.IN_STEP
    assert "theirs" not in production.etcd.get(PAIR_KEY)["earlier"]


@pytest.mark.parametrize("leader", ["production-1:42", None], ids=["running", "stopped"])
def test_a_copy_with_a_region_leaves_productions_keys(production, copy, leader):
    if leader:
        production.etcd.put(ELECTION_KEY, leader)
    before = production.etcd.revisions(V3)
    copy.configure(calico={"openstack_region": "staging"})

    result = copy.command("--allow-mass-delete").result

    assert before.items() < production.etcd.revisions(V3).items()
    assert [each["reason"].startswith("its keys stay") for each in result["warnings"]] == [True]


def test_a_cloud_that_is_given_a_region_deletes_its_own_leftovers_by_their_namespace(production):
    production.configure(calico={"openstack_region": "east"})

    changes = production.command("--dry-run", "--allow-mass-delete").result["changes"]
    assert production.command("--allow-mass-delete").returncode == 0

    names = {(each["action"], each["name"].startswith("openstack/")) for each in changes}
    assert names == {("create", False), ("delete", True)}
    assert production.etcd.get(production.key_of(0)) is None


def test_a_command_gives_up_if_no_verdict_comes_in_time(copy, monkeypatch):
    monkeypatch.setattr(commands, "_LONGEST_WAIT_SECONDS", 0)
    before = copy.etcd.revision()

    result = copy.resync()

    assert "It is being watched" in result["error"]
    assert copy.etcd.revision() == before
