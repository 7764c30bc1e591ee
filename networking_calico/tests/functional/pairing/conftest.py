"""A production cloud, and copies of its database."""

import contextlib
import json
import threading

import pytest

from networking_calico.commands import neutron
from networking_calico.pairing.monitor import Monitor
from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.keys import ELECTION_KEY
from networking_calico.util.threads import Job


@pytest.fixture(scope="package")
def spare_database(mariadb_databases):
    return mariadb_databases.create()


@pytest.fixture(scope="package")
def spare_etcd(session_folder):
    with Etcd(session_folder / "spare-etcd") as etcd:
        yield etcd


@pytest.fixture
def other_etcd(spare_etcd):
    spare_etcd.wipe_data()
    return spare_etcd


@pytest.fixture
def production(site, server_on):
    """Four VMs, in sync. `server` is one of its Neutron processes."""
    site.seed()
    site.heal()
    site.server = server_on(site)
    site.server.marker.advance(as_worker=True)
    return site


@pytest.fixture
def copy(production, spare_database, folder):
    """Dumped 15 s ago, before the VM of port 0 was made. Its config names production's etcd."""
    spare_database.replace_rows(production.database.rows())
    (folder / "copy").mkdir()
    copy = Deployment(folder / "copy", spare_database, production.etcd, production.keystone)
    copy.cloud = production.cloud
    copy.delete("ports", copy.cloud.ports[0])
    stop_workers_a_while_ago(copy)
    for _ in range(3):
        production.server.marker.advance(as_worker=True)
    return copy


@contextlib.contextmanager
def workers_running(deployment, server):
    """The job that advances the marker, and a leader's key."""
    stopping = threading.Event()
    deployment.etcd.put(ELECTION_KEY, "production-1:42")
    job = Job("monitor", Monitor(server.marker, server.processor.backends).step, 2).start(
        stopping.wait
    )
    try:
        yield
    finally:
        stopping.set()
        job.result()
        deployment.etcd.delete(ELECTION_KEY)


def stop_workers_a_while_ago(deployment):
    deployment.database.execute("UPDATE calico_markers SET advanced_at = advanced_at - 15")


def ask(conf_path, capsys, *args):
    """Run calico-neutron in this process. Returns its exit code, and its JSON or its error."""
    capsys.readouterr()
    code = neutron.main([*args, "--format", "json", "--config-file", str(conf_path)])
    out, error = capsys.readouterr()
    return code, json.loads(out) if out else error


def check(name, conf_path, capsys):
    _, document = ask(conf_path, capsys, "status")
    return next(each for each in document["checks"] if each["name"] == name)
