"""Which of a batch's rows are reconciled now."""

from networking_calico.mirror.groups import GROUP, OF_CHANGED_ADDRESSES
from networking_calico.mirror.ports import OF_NETWORK, PORT, RIVALS_OF_PORT
from networking_calico.model.plan import Target, scope_of
from networking_calico.pending.sizing import fit_large_batch, split_off_large
from networking_calico.pending.table import merged, new_row


def ports(prefix, count):
    return scope_of(PORT, (f"{prefix}{number}" for number in range(count)))


def targets(rows):
    return {row.target for row in rows}


def test_fan_outs_are_small_until_together_they_pass_500_ports():
    few, many = (new_row(Target(OF_NETWORK, name)) for name in "ab")
    expansions = {few.target: ports("a", 200), many.target: ports("b", 301)}

    classified = split_off_large([many, few], expansions, {})

    assert classified.replaced == [many, few]
    assert targets(classified.new_for_now) == ports("a", 200)
    assert targets(classified.new_for_later) == ports("b", 301)
    assert all(row.large for row in classified.new_for_later)


def test_a_fan_out_that_adds_no_object_costs_no_new_row():
    rows = [new_row(Target(PORT, "p0")), new_row(Target(RIVALS_OF_PORT, "p0"))]

    classified = split_off_large(rows, {rows[1].target: ports("p", 1)}, {})

    assert classified == (rows, [], [], [])


def test_a_policy_over_32_kb_is_put_back_as_large():
    small, large = (new_row(Target(GROUP, name)) for name in "ab")
    sizes = {small.target: 32_000, large.target: 32_001}

    classified = split_off_large([small, large], {}, sizes)

    assert classified.kept == [small]
    assert targets(classified.new_for_later) == {large.target}


def test_a_large_batch_puts_back_what_has_to_wait_and_what_does_not_fit():
    recent, first, second = (new_row(Target(GROUP, name)) for name in "abc")
    sizes = {row.target: 1_600_000 for row in (recent, first, second)}

    classified = fit_large_batch([recent, first, second], sizes, {recent.target: 12})

    assert classified.kept == [first]
    assert {row.target.id: row.delay for row in classified.new_for_later} == {"a": 12, "c": 0}


def test_a_fan_outs_objects_inherit_its_priority_even_if_they_have_rows():
    fan_out = new_row(Target(OF_CHANGED_ADDRESSES, "a"))._replace(closes_for="shop")
    plain = new_row(Target(GROUP, "g"))

    classified = split_off_large(
        [fan_out, plain], {fan_out.target: scope_of(GROUP, ["g"])}, {plain.target: 40_000}
    )

    assert [row.closes_for for row in merged(classified.new_for_later)] == ["shop"]


def test_merged_rows_keep_one_row_for_each_project_that_they_close_traffic_for():
    plain = new_row(Target(PORT, "p"))
    closing = [plain.renewed(closes_for=each, age=7) for each in ("shop", "bank", "shop")]

    rows = merged([plain, *closing])

    assert [(row.closes_for, row.age) for row in rows] == [("bank", 7), ("shop", 7)]
