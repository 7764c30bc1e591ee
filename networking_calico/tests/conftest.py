"""The options that choose another database than MariaDB, and which tests share a process."""

import pytest

pytest.register_assert_rewrite("networking_calico.tests.functional.resync.deployment")

# Each process that runs tests of the shared cloud starts a Neutron of its own, so there are few.
# Any other file is a group by itself.
SHARING_A_CLOUD = {
    "faults": ("kills", "outages", "health"),
    "addresses": ("admission", "features", "clashes", "running_vms", "plain_ml2"),
}
# These take longest, mostly waiting for the product's timers, so they start first.
LONGEST = ("test_resets", "faults", "cloud", "addresses", "test_workers", "test_leadership")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="a sample, on etcd and SQLite alone")
    parser.addoption("--mysql", action="store_true", help="use the mysqld on PATH")


# Before xdist reads the groups.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
        items[:] = filter(_is_quick, items)
    if hasattr(config, "workerinput"):
        places = {group: place for place, group in enumerate(LONGEST)}
        items.sort(key=lambda item: places.get(_group_of(item), len(places)))
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))


def _is_quick(item):
    is_marked = item.get_closest_marker("quick") or "unit" in item.path.parts
    return is_marked and "mariadb" not in item.name


def _group_of(item):
    name = item.path.stem.removeprefix("test_")
    if "driver" in item.path.parts:
        if group := next((g for g, names in SHARING_A_CLOUD.items() if name in names), None):
            return group
        return "cloud" if "shared_cloud" in item.fixturenames else item.path.stem
    if "databases" in item.path.parts:
        return "databases"
    return f"{item.path.parent.name}-{name}"
