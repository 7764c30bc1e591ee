import datetime
import json
import time

from networking_calico.errors import Error
from networking_calico.resync.result import PhaseResult, Result
from networking_calico.resync.scope import Phase
from networking_calico.resync.selection import Selection


def test_the_fields_that_tools_parse_come_first_and_in_order(result):
    result.started_at = result.finished_at = datetime.datetime.fromisoformat(
        "2026-06-25T09:14+00:00"
    )

    document = result.as_json()

    assert list(document.pop("phases")) == ["subnets", "policy", "endpoints"]
    assert list(result.as_json())[:2] == ["scope", "phases"]
    assert json.dumps(document) == (
        '{"scope": {"all": true, "networks": [], "subnets": [], "ports": [], '
        '"security_groups": [], "include_sgs_for_ports": false}, '
        '"started_at": "2026-06-25T09:14:00.000000+00:00", '
        '"finished_at": "2026-06-25T09:14:00.000000+00:00", '
        '"total_ms": 759, "ok": true, "error": null, '
        '"warnings": [{"object_type": "security_group", "id": "g2", "reason": "it is odd"}], '
        '"dry_run": false}'
    )


def test_a_phase_holds_these_integers_in_order(result):
    assert json.dumps(result.as_json()["phases"]["endpoints"]) == (
        '{"total_ms": 0, "etcd_read_ms": 0, "neutron_read_ms": 0, "compare_ms": 0, "create_ms": 0, '
        '"etcd_items": 20, "neutron_items": 30, "correct": 10, '
        '"updated": 1, "deleted": 0, "created": 0}'
    )


def test_a_selection_is_not_all():
    scope = Result(Selection(ports=("p1",))).as_json()["scope"]

    assert (scope["all"], list(scope["ports"])) == (False, ["p1"])


def test_a_failed_pass_gives_its_error_and_only_the_phases_that_finished(result):
    result.error, result.finished_phases = Error("etcd is down"), [Phase.SUBNETS]

    document = result.as_json()

    assert (document["ok"], document["error"]) == (False, "etcd is down")
    assert list(document["phases"]) == ["subnets"]


def test_a_dry_run_lists_its_changes_by_kind(result):
    result.dry_run = True

    *others, update = result.as_json()["changes"]

    assert [change["kind"] for change in others] == ["Subnet", "NetworkPolicy"]
    assert update == {
        "action": "update",
        "kind": "WorkloadEndpoint",
        "name": "h-openstack-vm-p1",
        "neutron_id": "p1",
        "fields": [{"field": "spec.mac", "old": "old", "new": "new"}],
    }


def test_a_phases_total_counts_overlapping_reads_once_and_pauses_not_at_all(monkeypatch):
    phase = PhaseResult()

    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", iter([10, 11, 13, 14, 20, 21]).__next__)
        with phase.timing("etcd_read_ms"), phase.timing("neutron_read_ms"):
            pass
        with phase.timing("etcd_read_ms"):
            pass

    times = phase.as_json()
    assert (times["etcd_read_ms"], times["neutron_read_ms"], times["total_ms"]) == (
        5000,
        2000,
        5000,
    )
