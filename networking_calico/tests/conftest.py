"""Options for other databases than MariaDB; which tests are long, and which share a process."""

import os
import runpy
from pathlib import Path

import pytest

# So that an assertion in a helper shows its values when it fails, as one in a test does.
pytest.register_assert_rewrite(
    *(f"{__package__}.{each.parent.name}" for each in Path(__file__).parent.glob("*/__init__.py"))
)

# Files that tools/test leaves to --long. They wait for the product's real timers, or play one
# scenario hundreds of times.
LONG = {
    "driver": {
        *("failover", "kills", "leadership", "outages", "plain_ml2", "random_walk", "resets"),
        *("spellings", "tables", "workers"),
    },
    "databases": {"galera"},
    "pairing": {"second_neutron"},
    "pending": {"write_order"},
    "resync": {"interleavings", "many_ports", "second_core"},
}
# Each process that runs tests of a shared cloud has to start that Neutron, so few do. These files
# use both clouds. Any file that uses neither is a group by itself.
OF_BOTH_CLOUDS = ("admission", "features", "clashes", "running_vms")
# The groups that take longest start first.
FIRST = ("cloud", "both clouds", "driver-failover", "driver-resets")


@pytest.fixture(scope="session", autouse=True)
def thrifty_processes():
    """The tests are bound by the CPU, so spare it work that none of them is about."""
    tuning = Path(__file__).with_name("rig") / "tuning"
    runpy.run_path(tuning / "sitecustomize.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tuning), prepend=os.pathsep)
        # PyMySQL loads the system's certificates for each new connection, which takes 30 ms.
        patch.setenv("SSL_CERT_FILE", os.devnull)
        yield


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="a sample, on etcd and SQLite alone")
    parser.addoption("--mysql", action="store_true", help="use the mysqld on PATH")


# Before -m and xdist read the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
        items[:] = filter(_is_quick, items)
    for item in items:
        if _name_of(item) in LONG.get(item.path.parent.name, ()):
            item.add_marker(pytest.mark.long)
    if hasattr(config, "workerinput"):
        places = {group: place for place, group in enumerate(FIRST)}
        items.sort(key=lambda item: places.get(_group_of(item), len(places)))
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))


def _is_quick(item):
    is_marked = item.get_closest_marker("quick") or "unit" in item.path.parts
    return is_marked and "mariadb" not in item.name


def _name_of(item):
    return item.path.stem.removeprefix("test_")


def _group_of(item):
    folder, name = item.path.parent.name, _name_of(item)
    if folder == "driver" and name in OF_BOTH_CLOUDS:
        return "both clouds"
    return "cloud" if "shared_cloud" in item.fixturenames else f"{folder}-{name}"
