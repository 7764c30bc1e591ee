import bisect
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from networking_calico.etcd.wire import Cursor

PREFIX = b"/p/"
# Few letters make long common starts, and these are the ones at the edges of a range.
tails = st.lists(st.sampled_from(b"\0ab\xfe\xff"), max_size=4).map(bytes)


def read(keys, limit):
    """Return the keys that are found in this sorted list, and how many each range held."""
    found, counts, cursor = [], [], Cursor.over(PREFIX)
    while cursor:
        start, end = (bisect.bisect_left(keys, bound) for bound in (cursor.start, cursor.ends[0]))
        page = keys[start : min(end, start + limit)]
        found += page
        counts.append(count := end - start)
        if count > limit:
            cursor = cursor.after_page(page[0], page[-1], count / limit)
        else:
            cursor = cursor.after_range()
    return found, counts


@given(st.sets(tails, min_size=30, max_size=120), st.integers(1, 3))
def test_every_key_under_the_prefix_is_found_once_and_no_other(some_tails, limit):
    keys = sorted(PREFIX + tail for tail in some_tails)

    found, _ = read([b"/p", b"/p.\xff", *keys, b"/p0"], limit)

    assert found == keys


@pytest.mark.parametrize("hosts", [100, 1000, 5000])
def test_a_large_cloud_costs_etcd_a_fraction_of_asking_for_the_rest(hosts):
    draw, size, limit = random.Random(1), 100_000, 200
    names = (b"compute%d-openstack-%032x" % (n % hosts, draw.getrandbits(128)) for n in range(size))

    _, counts = read(sorted(PREFIX + name for name in names), limit)

    assert sum(counts) < sum(range(size, 0, -limit)) / 3
    assert len(counts) < 1.5 * size / limit
