import pytest

from networking_calico.tests.rig.galera import Galera
from networking_calico.tests.rig.neutron import installed_release
from networking_calico.tests.rig.proxy import DRIVERS_MARKER, Proxy

LAST_RELEASE_WITH_POSTGRESQL = 26

if installed_release() > LAST_RELEASE_WITH_POSTGRESQL:
    collect_ignore = ["test_postgresql.py"]


@pytest.fixture(scope="package")
def galera(session_folder):
    with Galera(session_folder / "galera") as galera:
        yield galera


@pytest.fixture(scope="package")
def shared_galera_database(galera, mariadb_databases):
    return mariadb_databases.create(galera.nodes[0])


@pytest.fixture
def galera_database(shared_galera_database):
    """Neutron's tables as newly installed, reached on the first node."""
    shared_galera_database.clear()
    return shared_galera_database


@pytest.fixture
def proxy(mariadb):
    """In front of MariaDB. The driver's connections are marked."""
    with Proxy(mariadb.port, DRIVERS_MARKER) as proxy:
        yield proxy
