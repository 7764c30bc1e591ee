import pytest

from networking_calico.resync import guard


@pytest.mark.parametrize(
    ("deleted", "owned", "percent"),
    [(0, 0, 50), (9, 9, 0), (10, 11, 50), (49, 50, 0), (50, 100, 50), (1000, 1000, 100)],
)
def test_deletes_within_the_limits_pass(deleted, owned, percent):
    guard.check(deleted, owned, percent)


@pytest.mark.parametrize(
    ("deleted", "owned", "percent", "limit"),
    [
        (10, 10, 99, "all of them"),
        (50, 99, 50, "more than resync_max_delete_percent = 50"),
        (50, 100_000, 0, "more than resync_max_delete_percent = 0"),
    ],
)
def test_a_refusal_gives_the_counts_the_cause_and_the_way_on(deleted, owned, percent, limit):
    with pytest.raises(guard.MassDeleteError) as caught:
        guard.check(deleted, owned, percent)

    for words in (f"{deleted} of the {owned}", limit, "database", "region", "--allow-mass-delete"):
        assert words in str(caught.value)
