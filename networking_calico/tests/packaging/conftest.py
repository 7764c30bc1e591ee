import json

import pytest

from networking_calico.tests import CHECKOUT
from networking_calico.tests.packaging.virtualenv import Virtualenv
from networking_calico.tests.rig import schema
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.database import MariaDBDatabases
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.keystone import Keystone
from networking_calico.tests.rig.mariadb import MariaDB

RECORDING = CHECKOUT / "networking_calico/tests/functional/recorded-cloud.json"


@pytest.fixture(scope="session", autouse=True)
def thrifty_processes():
    """In place of the usual one: installers need the system's certificates."""


@pytest.fixture(scope="session")
def system_libraries(tmp_path_factory):
    """A virtualenv that stands in for what the Debian packages and the RPMs depend on."""
    venv = Virtualenv(tmp_path_factory.mktemp("libraries"))
    pins = CHECKOUT / "constraints/neutron-24.txt"
    venv.uv_install("--constraint", pins, "--requirement", CHECKOUT / "requirements.txt", "PyMySQL")
    return venv


@pytest.fixture(scope="session")
def assert_resyncs():
    """A check that a `calico-resync` fills an empty etcd from the recorded cloud, on MariaDB.

    It takes a function that runs the command with given arguments and returns its output.
    """
    recording = json.loads(RECORDING.read_text(encoding="utf-8"))
    with (
        temporary_folder() as folder,
        Etcd(folder / "etcd") as etcd,
        MariaDB(folder / "mariadb") as mariadb,
        Keystone() as keystone,
    ):
        database = MariaDBDatabases(mariadb).scratch()
        schema.create_from_models(database)
        database.clear()
        database.load(recording["rows"])
        keystone.projects = recording["keystone_projects"]
        sections = {
            "calico": etcd.options,
            "database": {"connection": database.url},
            "keystone_authtoken": keystone.options,
        }
        conf = write_conf(folder / "neutron.conf", sections)

        def check(calico_resync):
            etcd.wipe()
            result = json.loads(calico_resync("--config-file", conf))
            assert result["ok"]
            assert etcd.dump().keys() == recording["etcd"].keys()

        yield check
