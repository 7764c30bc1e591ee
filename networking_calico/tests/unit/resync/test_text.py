import dataclasses
import re

import pytest

from networking_calico.model.compare import Difference
from networking_calico.model.plan import Notice, Outcome
from networking_calico.resync.guard import RefusedError
from networking_calico.resync.report import as_text
from networking_calico.tests.unit.samples import KEYSPACE
from networking_calico.util.errors import Error

REPORT = """\
created Subnet /calico/dhcp/v2/no-region/subnet/s1
deleted NetworkPolicy ossg.default.g1
updated WorkloadEndpoint h-openstack-vm-p1: spec.mac
    - spec.mac: "old"
    + spec.mac: "new"

warning: security group g2: it is odd

phase      Neutron     etcd  correct   create   update   delete       ms
subnets          0        0        0        1        0        0        0
policy           0        0        0        0        0        1        0
endpoints       30       20       10        0        1        0        0

In sync after 3 changes (759 ms).
"""


def lines(report):
    return as_text(report, colour=False).splitlines()


def with_update(outcome, **fields):
    create, update, delete = outcome.changes
    return dataclasses.replace(outcome, changes=(create, update._replace(**fields), delete))


def test_a_report_has_the_changes_the_warnings_a_table_and_a_verdict(report_of, outcome):
    assert as_text(report_of(outcome), colour=False) == REPORT


def test_colour_adds_nothing_but_colour(report_of, outcome):
    text, codes = re.subn(r"\033\[\d+m", "", as_text(report_of(outcome), colour=True))

    assert (text, codes) == (REPORT, 10)


def test_a_pass_with_nothing_to_do_says_so(report_of):
    assert lines(report_of())[-1] == "In sync: nothing to change (759 ms)."


@pytest.mark.parametrize(
    ("dry_run", "error", "verdict"),
    [
        (True, None, "Dry run: 3 changes to make, and nothing written (759 ms)."),
        (False, RefusedError("too many"), "Failed: too many"),
    ],
)
def test_changes_that_were_not_made_say_would(report_of, outcome, dry_run, error, verdict):
    report = report_of(outcome, Outcome(error=error), dry_run=dry_run)

    assert [line.split()[:2] for line in lines(report)[:3]] == [
        ["would", action] for action in ("create", "delete", "update")
    ]
    assert lines(report)[-1] == verdict


def test_a_list_gets_a_line_for_each_member_and_a_long_value_is_cut(report_of, outcome):
    report = report_of(
        with_update(outcome, differences=(Difference("nets", None, ["a", "b" * 999]),))
    )

    assert lines(report)[3:6] == ['    + nets: "a"', f'    + nets: "{"b" * 299}...', ""]


def test_a_tenants_text_can_neither_forge_a_line_nor_colour_one(report_of, outcome):
    odd = "a\nb\033[31m\u2028"
    outcome = with_update(
        outcome, etcd_key=KEYSPACE.endpoint(odd, "p1"), differences=(Difference(odd, odd, odd),)
    )
    report = report_of(
        dataclasses.replace(outcome, notices=(Notice("port", odd, odd),), error=Error(odd))
    )

    assert len(lines(report)) == len(REPORT.splitlines())
    assert all(line.isprintable() for line in lines(report))
