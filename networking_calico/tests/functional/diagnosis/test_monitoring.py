"""The alert rules and the dashboard that we ship."""

import json
import re
from pathlib import Path

from networking_calico.tests import CHECKOUT
from networking_calico.tests.rig.process import run, system_program

DASHBOARD = CHECKOUT / "etc/prometheus/calico-neutron-dashboard.json"


def test_the_alerts_fire_when_they_should():
    run(system_program("promtool"), "test", "rules", Path(__file__).with_name("alert-cases.yml"))


def test_each_query_of_the_dashboard_is_valid(folder):
    panels = json.loads(DASHBOARD.read_text())["panels"]
    rules = [
        {"record": f"panel_{panel['id']}:{target['refId']}", "expr": target["expr"]}
        for panel in panels
        for target in panel["targets"]
    ]
    path = folder / "queries.yml"
    path.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))

    run(system_program("promtool"), "check", "rules", path)


def test_a_panel_of_one_value_shows_no_old_one():
    panels = [
        each for each in json.loads(DASHBOARD.read_text())["panels"] if each["type"] == "stat"
    ]

    assert {target.get("instant") for panel in panels for target in panel["targets"]} == {True}


def test_the_timers_command_writes_the_metrics(healthy):
    unit = (CHECKOUT / "etc/systemd/calico-neutron-status.service").read_text()
    path = healthy.site.folder / "calico.prom"
    _, *words = re.search("ExecStart=(.*)", unit)[1].replace("${METRICS_FILE}", str(path)).split()

    assert healthy.ask(*words) == (0, "")
    assert "calico_neutron_status 0.0" in path.read_text()
