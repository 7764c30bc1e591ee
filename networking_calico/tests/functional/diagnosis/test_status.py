"""`calico-neutron status`: each condition in turn."""

import contextlib
import re

import pytest

from networking_calico.db import upgrade
from networking_calico.tests import CHECKOUT
from networking_calico.tests.functional.diagnosis.conftest import Healthy
from networking_calico.tests.rig.command import calico_neutron
from networking_calico.tests.rig.etcd_client import EtcdError
from networking_calico.tests.rig.keys import ELECTION_KEY, MARKER_KEY, POLICIES
from networking_calico.tests.rig.process import run, system_program
from networking_calico.tests.rig.waiting import eventually

OK, WARNING, CRITICAL, BAD_USAGE = range(4)
ALERTS = CHECKOUT / "etc/prometheus/calico-neutron-alerts.yml"
DASHBOARD = CHECKOUT / "etc/prometheus/calico-neutron-dashboard.json"


def test_a_healthy_cloud_is_one_screen_and_nothing_is_written(healthy):
    healthy.site.command()
    healthy.add_pending("just-now", age=0)
    before = healthy.etcd.revision(), healthy.database.rows()

    outcome = calico_neutron(
        "status", "--config-file", healthy.site.write_conf(), env={"PYTHONVERBOSE": "1"}
    )

    lines = outcome.stdout.splitlines()
    assert (outcome.returncode, lines[0], len(lines)) == (OK, "OK: all is well", 2 + 21)
    assert re.search(r"resync +[-\d]+ [:\d]+ UTC on \S+ \(command\), 0 changes", outcome.stdout)
    assert "control-1:42; its watch is keeping up" in outcome.stdout
    assert (healthy.etcd.revision(), healthy.database.rows()) == before
    assert not {"neutron", "neutron_lib"} & set(re.findall(r"(?m)^import '(\w+)", outcome.stderr))


def refused_resync(healthy):
    healthy.etcd.put_many({f"{POLICIES}{number}": {} for number in range(60)})
    healthy.site.command()


def sql(statement):
    return lambda healthy: healthy.database.execute(statement)


def marker_becomes(value):
    def cause(healthy):
        healthy.etcd.put(MARKER_KEY, value)
        healthy.database.execute("UPDATE calico_markers SET advanced_at = advanced_at - 15")

    return cause


CONDITIONS = {
    "no leader": (lambda h: h.etcd.delete(ELECTION_KEY), CRITICAL, "leader", "none"),
    "watch behind": (
        sql("UPDATE agents SET heartbeat_timestamp = '2020-01-01 00:00:00'"),
        *(CRITICAL, "leader", "lacks the latest heartbeats of compute-0, compute-1"),
    ),
    "stuck work": (
        lambda h: h.add_pending("p", age=90, last_error="it broke"),
        *(CRITICAL, "pending", "its last error: it broke"),
    ),
    "no worker": (
        sql("UPDATE calico_markers SET advanced_at = advanced_at - 90"),
        *(CRITICAL, "pending", "no worker is taking any"),
    ),
    "unnoticed loss": (marker_becomes(""), CRITICAL, "reset", "etcd has lost"),
    "a loss, or another etcd": (lambda h: h.etcd.delete(MARKER_KEY), CRITICAL, "pair", "Either"),
    "old database": (marker_becomes("99 0"), CRITICAL, "reset", "--dry-run"),
    "deaf": (Healthy.rewind, CRITICAL, "deaf felix", "compute-0, compute-1"),
    "deaf, and heard from late": (
        sql("UPDATE calico_markers SET last_rewind_at = advanced_at + 90"),
        *(CRITICAL, "deaf felix", "Typha"),
    ),
    "silent": (
        lambda h: h.etcd.delete(h.felix[1].heartbeat_key),
        *(WARNING, "silent felix", "compute-1, with 2 VM ports"),
    ),
    "failed resync": (refused_resync, WARNING, "resync", "refusing to delete"),
}
OUTAGES = {
    "no etcd": (lambda h: h.etcd.kill(), CRITICAL, "etcd", "0 of 1 members answer"),
    "silent etcd": (lambda h: h.etcd.pause(), CRITICAL, "etcd", "0 of 1 members answer"),
    "no database": (lambda h: h.database.server.stop(), CRITICAL, "database", "can't connect"),
    "silent database": (lambda h: h.database.server.pause(), CRITICAL, "database", "database"),
}


@pytest.mark.parametrize(
    "condition", [*(pytest.param(each, marks=pytest.mark.quick) for each in CONDITIONS), *OUTAGES]
)
def test_each_condition_is_named_alone_with_its_cure(healthy, condition):
    cause, level, check, words = (CONDITIONS | OUTAGES)[condition]

    cause(healthy)

    code, found = healthy.problems()
    assert (code, list(found)) == (level, [check])
    assert words in found[check]


def test_deaf_hosts_are_not_known_until_a_reset_is_recorded(healthy):
    marker_becomes("")(healthy)

    assert re.search("deaf felix +not known", healthy.ask("status")[1])


@pytest.mark.parametrize("table", ["calico_pending", "calico_turns"])
def test_missing_tables_are_critical(healthy, table):
    healthy.database.execute(f"DROP TABLE {table}")

    code, found = healthy.problems()

    upgrade.upgrade_tables(healthy.database.engine)
    assert (code, "neutron-db-manage" in found["pending"]) == (CRITICAL, True)
    assert f"lacks {table}" in found["pending"]
    assert "HTTP 500" in found["pending"]


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_one_member_that_is_down_is_a_warning(site_with_own_etcd, capsys, fault):
    site = site_with_own_etcd(members=3)
    site.configure(calico={"etcd_endpoints": site.etcd.urls, "etcd_timeout": 2})
    healthy = Healthy(site, capsys)

    getattr(site.etcd.members[0], fault)()
    eventually(lambda: site.resync("--check")["ok"], 120)

    code, found = healthy.problems()
    assert (code, list(found)) == (WARNING, ["etcd"])
    assert site.etcd.urls[0] in found["etcd"]


def test_a_full_etcd_is_critical(site_with_own_etcd, capsys):
    healthy = Healthy(site_with_own_etcd(flags=["--quota-backend-bytes=2000000"]), capsys)
    with contextlib.suppress(EtcdError):
        while True:
            healthy.etcd.put("/filler", bytes(200_000))

    code, found = healthy.problems()

    assert (code, list(found), "NOSPACE" in found["alarms"]) == (CRITICAL, ["alarms"], True)


@pytest.mark.parametrize(
    "args",
    [[], ["status", "--format", "xml"], ["explain", " "], ["status", "--config-file", "/none"]],
)
def test_bad_usage_is_3_and_never_passes_for_critical(args):
    outcome = calico_neutron(*args)

    assert (outcome.returncode, outcome.stdout) == (BAD_USAGE, "")
    assert "calico-neutron: error: " in outcome.stderr


def test_the_metrics_suit_prometheus_and_our_alerts_and_dashboard_use_only_those(healthy):
    healthy.site.command()
    healthy.etcd.delete(healthy.felix[0].heartbeat_key)
    path = healthy.site.folder / "calico.prom"

    assert healthy.ask("status", "--format", "prometheus", "-o", str(path)) == (WARNING, "")

    metrics, promtool = path.read_text(), system_program("promtool")
    run(promtool, "check", "metrics", input=metrics)
    run(promtool, "check", "rules", ALERTS)
    assert 'calico_neutron_check_status{check="silent felix"} 1.0' in metrics
    assert "calico_neutron_silent_hosts 1.0" in metrics
    names = re.compile(r"calico_neutron_\w+")
    for shipped in (ALERTS, DASHBOARD):
        assert set(names.findall(shipped.read_text())) <= set(names.findall(metrics))


def test_a_host_that_was_cut_off_during_a_rewind_is_named_by_every_command(healthy):
    healthy.rewind()
    healthy.marker.row.note_felix_restarted(healthy.marker.compare().expected_state)

    assert "compute-0, compute-1" in healthy.problems()[1]["deaf felix"]
    assert "may be deaf" in healthy.ask("explain", healthy.cloud.ports[0])[1]
    [warning] = healthy.site.command("--check").result["warnings"]
    assert "compute-0, compute-1" in warning["reason"]


@pytest.mark.quick
def test_nobody_is_called_hearing_while_a_loss_is_unrecorded(healthy):
    marker_becomes("")(healthy)
    healthy.etcd.delete(MARKER_KEY)

    checks = {each["name"]: each for each in healthy.ask_json("status")[1]["checks"]}

    assert checks["deaf felix"]["summary"].startswith("not known")
    assert "not known whether Felix" in healthy.ask("explain", healthy.cloud.ports[0])[1]


@pytest.mark.quick
def test_changes_that_a_copy_holds_are_no_reason_to_restart_its_workers(healthy):
    marker_becomes("99 0")(healthy)
    healthy.database.execute("UPDATE calico_markers SET other_neutron = 'production'")
    healthy.add_pending("held", age=300)

    assert "see the check 'pair'" in healthy.problems()[1]["pending"]
