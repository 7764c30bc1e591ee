from collections import Counter

import pytest

from networking_calico.resync import guard


@pytest.mark.parametrize(
    ("deleted", "owned", "percent"),
    [(0, 0, 50), (9, 9, 0), (10, 11, 50), (49, 50, 0), (50, 100, 50)],
)
def test_deletes_within_the_limits_pass(deleted, owned, percent):
    assert guard.refusal(guard.Totals(owned, deleted), percent) is None


@pytest.mark.parametrize(
    ("deleted", "owned", "percent", "limit"),
    [
        (10, 10, 99, "all of them"),
        (50, 99, 50, "more than resync_max_delete_percent = 50"),
        (50, 100_000, 0, "more than resync_max_delete_percent = 0"),
    ],
)
def test_a_refusal_gives_the_counts_the_cause_and_the_way_on(deleted, owned, percent, limit):
    refusal = guard.refusal(guard.Totals(owned, deleted), percent)

    for words in (f"{deleted} of the {owned}", limit, "database", "region", "--allow-mass-delete"):
        assert words in str(refusal)


@pytest.mark.parametrize(
    ("created", "elsewhere", "refused"),
    [
        (10, {"east": 4}, True),
        (10, {"west": 1, "east": 3}, True),
        (9, {"east": 4}, False),
        (10, {"east": 2}, False),
        (10, {"west": 2, "east": 2}, False),
        (10, {}, False),
    ],
)
def test_a_region_is_wrong_when_one_other_has_most_of_four_policies(created, elsewhere, refused):
    totals = guard.Totals(missing=created, groups=4, policies_elsewhere=Counter(elsewhere))

    refusal = guard.refusal(totals, 50)

    assert bool(refusal) is refused
    assert ("under region 'east'" in str(refusal)) is refused
