import dataclasses
import datetime
import json

import pytest

from networking_calico.mirror.groups import SECURITY_GROUPS
from networking_calico.model.plan import Code, Miss, Notice, Outcome
from networking_calico.reconciler.outcome import ETCD_READ, NEUTRON_READ, Stopwatch
from networking_calico.resync.selection import Selection
from networking_calico.util.errors import Error


def test_the_fields_that_tools_parse_come_first_and_in_order(report_of, outcome):
    end = datetime.datetime.fromisoformat("2026-06-25T09:14:00.759+00:00")
    report = dataclasses.replace(report_of(outcome), finished_at=end)

    document = report.as_json()

    assert list(document.pop("phases")) == ["subnets", "policy", "endpoints"]
    assert list(report.as_json())[:2] == ["scope", "phases"]
    assert json.dumps(document) == (
        '{"scope": {"all": true, "networks": [], "subnets": [], "ports": [], '
        '"security_groups": [], "include_sgs_for_ports": false}, '
        '"started_at": "2026-06-25T09:14:00.000000+00:00", '
        '"finished_at": "2026-06-25T09:14:00.759000+00:00", '
        '"total_ms": 759, "ok": true, "error": null, '
        '"warnings": [{"object_type": "security_group", "id": "g2", "reason": "it is odd"}], '
        '"dry_run": false}'
    )


def test_a_phase_holds_these_integers_in_order_summed_over_the_pages(report_of, outcome):
    assert json.dumps(report_of(outcome, outcome).as_json()["phases"]["endpoints"]) == (
        '{"total_ms": 0, "etcd_read_ms": 0, "neutron_read_ms": 0, "compare_ms": 0, "create_ms": 0, '
        '"etcd_items": 40, "neutron_items": 60, "correct": 20, '
        '"updated": 2, "deleted": 0, "created": 0}'
    )


def test_an_outcome_and_a_report_are_frozen(report_of, outcome):
    for value in (outcome, report_of(outcome)):
        with pytest.raises(dataclasses.FrozenInstanceError):
            value.error = Error("too late")


def test_a_selection_is_not_all(report_of):
    scope = report_of(selection=Selection(ports=("p1",))).as_json()["scope"]

    assert (scope["all"], list(scope["ports"])) == (False, ["p1"])


def test_a_failed_resync_gives_its_error_and_only_the_phases_that_finished(report_of, outcome):
    failure = Outcome(error=Error("etcd is down"), missed=[(outcome.changes[2], Miss.FAILED)])

    document = report_of(outcome, failure).as_json()

    assert (document["ok"], document["error"]) == (False, "etcd is down")
    assert list(document["phases"]) == ["subnets"]


def test_a_cause_that_spans_pages_is_one_warning(report_of):
    notices = (Notice("port", port, "no names", Code.SHARED_CAUSE, others=1) for port in "ba")

    [warning] = report_of(*(Outcome(notices=[each]) for each in notices)).warnings

    assert str(warning) == "port a: no names (and 3 more ports)"


def test_changes_are_kept_only_to_be_shown_and_never_with_their_values(report_of, outcome):
    assert report_of(outcome, keeps_changes=False).changes == ()
    assert [(each.old, each.new) for each in report_of(outcome).changes] == [(None, None)] * 3


def test_a_dry_run_lists_its_changes_by_kind(report_of, outcome):
    *others, update = report_of(outcome, dry_run=True, keeps_changes=False).as_json()["changes"]

    assert [change["kind"] for change in others] == ["Subnet", "NetworkPolicy"]
    assert update == {
        "action": "update",
        "kind": "WorkloadEndpoint",
        "name": "h-openstack-vm-p1",
        "neutron_id": "p1",
        "fields": [{"field": "spec.mac", "old": "old", "new": "new"}],
    }


def test_a_phases_total_counts_overlapping_reads_once_and_pauses_not_at_all(report_of):
    timed = Stopwatch()
    timed.add(SECURITY_GROUPS, ETCD_READ, 10, 14)
    timed.add(SECURITY_GROUPS, NEUTRON_READ, 11, 13)
    timed.add(SECURITY_GROUPS, ETCD_READ, 20, 21)

    times = report_of(timed=timed).phases["policy"]

    assert [times[f"{name}_ms"] for name in ("etcd_read", "neutron_read", "total")] == [
        5000,
        2000,
        5000,
    ]
