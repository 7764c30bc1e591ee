import re

import pytest

from networking_calico.errors import Error
from networking_calico.model.compare import Difference
from networking_calico.resync.plan import Notice
from networking_calico.resync.report import as_text
from networking_calico.resync.result import Result
from networking_calico.resync.scope import Phase
from networking_calico.tests.unit.samples import KEYSPACE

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


def lines(result):
    return as_text(result, colour=False).splitlines()


def change_the_update(result, **fields):
    changes = result.phases[Phase.ENDPOINTS].changes
    changes[0] = changes[0]._replace(**fields)


def test_a_report_has_the_changes_the_warnings_a_table_and_a_verdict(result):
    assert as_text(result, colour=False) == REPORT


def test_colour_adds_nothing_but_colour(result):
    text, codes = re.subn(r"\033\[\d+m", "", as_text(result, colour=True))

    assert (text, codes) == (REPORT, 10)


def test_a_pass_with_nothing_to_do_says_so():
    assert lines(Result()) == ["In sync: nothing to change (0 ms)."]


@pytest.mark.parametrize(
    ("state", "verdict"),
    [
        ({"dry_run": True}, "Dry run: 3 changes to make, and nothing written (759 ms)."),
        ({"refused": True, "error": Error("too many")}, "Failed: too many"),
    ],
)
def test_changes_that_were_not_made_say_would(result, state, verdict):
    vars(result).update(state)

    assert [line.split()[:2] for line in lines(result)[:3]] == [
        ["would", action] for action in ("create", "delete", "update")
    ]
    assert lines(result)[-1] == verdict


def test_a_list_gets_a_line_for_each_member_and_a_long_value_is_cut(result):
    change_the_update(result, differences=(Difference("nets", None, ["a", "b" * 999]),))

    assert lines(result)[3:6] == ['    + nets: "a"', f'    + nets: "{"b" * 299}...', ""]


def test_a_tenants_text_can_neither_forge_a_line_nor_colour_one(result):
    odd = "a\nb\033[31m\u2028"
    change_the_update(
        result, place=KEYSPACE.endpoint(odd, "p1"), differences=(Difference(odd, odd, odd),)
    )
    result.warnings, result.error = {Notice("port", odd, odd): None}, Error(odd)

    assert len(lines(result)) == len(REPORT.splitlines())
    assert all(line.isprintable() for line in lines(result))
