"""The options that choose another database than MariaDB."""


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="a sample, on etcd and SQLite alone")
    parser.addoption("--mysql", action="store_true", help="use the mysqld on PATH")


def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        config.hook.pytest_deselected(items=[item for item in items if not _is_quick(item)])
        items[:] = filter(_is_quick, items)


def _is_quick(item):
    is_marked = item.get_closest_marker("quick") or "unit" in item.path.parts
    return is_marked and "mariadb" not in item.name
