"""Which of a batch's rows are reconciled now."""

from networking_calico.mirror.ports import OF_NETWORK, PORT, RIVALS_OF_PORT
from networking_calico.mirror.security_groups import GROUP
from networking_calico.model.targets import Target, scope_of
from networking_calico.pending import classifier
from networking_calico.pending.table import new_row
from networking_calico.sources.objects import Size


def ports(prefix, count):
    return scope_of(PORT, (f"{prefix}{number}" for number in range(count)))


def targets(rows):
    return {row.target for row in rows}


def test_fan_outs_are_small_until_together_they_pass_500_ports():
    few, many = (new_row(Target(OF_NETWORK, name)) for name in "ab")
    expansions = {few.target: ports("a", 200), many.target: ports("b", 301)}

    classified = classifier.split_off_large([many, few], expansions, {})

    assert classified.replaced == [many, few]
    assert targets(classified.new_for_now) == ports("a", 200)
    assert targets(classified.new_for_later) == ports("b", 301)
    assert all(row.large for row in classified.new_for_later)


def test_a_fan_out_that_adds_no_object_costs_no_new_row():
    rows = [new_row(Target(PORT, "p0")), new_row(Target(RIVALS_OF_PORT, "p0"))]

    classified = classifier.split_off_large(rows, {rows[1].target: ports("p", 1)}, {})

    assert classified == (rows, [], [], [])


def test_a_policy_over_32_kb_is_put_back_as_large():
    small, large = (new_row(Target(GROUP, name)) for name in "ab")
    sizes = {small.target: Size("p", 32_000), large.target: Size("p", 32_001)}

    classified = classifier.split_off_large([small, large], {}, sizes)

    assert classified.kept == [small]
    assert targets(classified.new_for_later) == {large.target}


def test_pacing_delays_only_the_project_that_has_to_wait():
    greedy, first, second = (new_row(Target(GROUP, name)) for name in "abc")
    sizes = {row.target: Size("modest", 1_600_000) for row in (first, second)}
    sizes[greedy.target] = Size("greedy", 100_000)

    classified = classifier.pace([greedy, first, second], sizes, {"greedy": 25})

    assert classified.kept == [first]
    assert {row.target.id: row.delay for row in classified.new_for_later} == {"a": 25, "c": 0}
