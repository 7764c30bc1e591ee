"""The alert rules and the dashboard that we ship."""

import json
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
