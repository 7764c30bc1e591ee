import contextlib

import pytest

from networking_calico.tests.rig.etcd import Etcd

pytest.register_assert_rewrite("networking_calico.tests.functional.resync.deployment")

from networking_calico.tests.functional.resync.deployment import Deployment  # noqa: E402


@pytest.fixture
def site(folder, database, etcd, keystone):
    """Empty, on MariaDB."""
    return Deployment(folder, database, etcd, keystone)


@pytest.fixture
def any_site(folder, any_database, etcd, keystone):
    """Empty, once on MariaDB and once on SQLite."""
    return Deployment(folder, any_database, etcd, keystone)


@pytest.fixture
def synced(site):
    """A small cloud that is in sync. Ports 0 and 2 are on network 0, and 1 and 3 on network 1."""
    site.seed()
    assert site.resync()["ok"]
    return site


@pytest.fixture
def site_with_own_etcd(folder, database, keystone):
    """Call it with `Etcd`'s arguments."""
    with contextlib.ExitStack() as stack:

        def start(**settings):
            etcd = stack.enter_context(Etcd(folder / "etcd", **settings))
            return Deployment(folder, database, etcd, keystone)

        yield start
