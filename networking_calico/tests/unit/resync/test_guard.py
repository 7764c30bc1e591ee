from collections import Counter

import pytest

from networking_calico.resync import guard


@pytest.mark.parametrize(
    ("deleted", "owned", "percent"),
    [(0, 0, 50), (9, 9, 0), (10, 11, 50), (49, 50, 0), (50, 100, 50)],
)
def test_deletes_within_the_limits_pass(deleted, owned, percent):
    guard.Totals(owned, deleted).raise_if_unsafe(percent, Counter)


@pytest.mark.parametrize(
    ("deleted", "owned", "percent", "limit"),
    [
        (10, 10, 99, "all of them"),
        (50, 99, 50, "more than resync_max_delete_percent = 50"),
        (50, 100_000, 0, "more than resync_max_delete_percent = 0"),
    ],
)
def test_a_refusal_gives_the_counts_the_cause_and_the_way_on(deleted, owned, percent, limit):
    with pytest.raises(guard.RefusedError) as caught:
        guard.Totals(owned, deleted).raise_if_unsafe(percent, Counter)

    for words in (f"{deleted} of the {owned}", limit, "database", "region", "--allow-mass-delete"):
        assert words in str(caught.value)


@pytest.mark.parametrize(
    ("created", "missing", "elsewhere", "refused"),
    [
        (10, "abcd", {"east": 4}, True),
        (10, "abc", {"west": 1, "east": 3}, True),
        (9, "abcd", {"east": 4}, False),
        (10, "ab", {"east": 2}, False),
        (10, "abcd", {"west": 2, "east": 2}, False),
        (10, "abcd", {}, False),
    ],
)
def test_a_region_is_wrong_when_one_other_has_most_of_four_policies(
    created, missing, elsewhere, refused
):
    try:
        totals = guard.Totals(missing=created, groups=4, groups_without_policy=frozenset(missing))
        totals.raise_if_unsafe(50, lambda _: Counter(elsewhere))
        message = ""
    except guard.RefusedError as error:
        message = str(error)

    assert ("under region 'east'" in message) is refused
    assert bool(message) is refused


@pytest.mark.parametrize(("elsewhere", "counts"), [({"east": 3}, 1), ({"east": 2}, 0), ({}, 0)])
def test_the_other_missing_keys_are_counted_only_if_they_could_matter(elsewhere, counts):
    counted = []

    def count_more():
        counted.append(None)
        return 5

    totals = guard.Totals(missing=4, groups=4, groups_without_policy=frozenset("abcd"))
    totals.raise_if_unsafe(50, lambda _: Counter(elsewhere), count_more)

    assert len(counted) == counts
