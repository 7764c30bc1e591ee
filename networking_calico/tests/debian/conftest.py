"""A control node on which Debian's Neutron was working, before and after the page's steps."""

import dataclasses
import os
import shutil
from pathlib import Path

import pytest
import requests

from networking_calico.tests.debian import page
from networking_calico.tests.debian.host import Host
from networking_calico.tests.rig.api import PROJECT_ID, Api
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.database import MariaDBDatabases
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.keystone import Keystone
from networking_calico.tests.rig.loopback import HOST
from networking_calico.tests.rig.mariadb import MariaDB
from networking_calico.tests.rig.nova import Nova
from networking_calico.tests.rig.process import LOG_TAIL_LINES, START_TIMEOUT
from networking_calico.tests.rig.waiting import eventually

RECIPES = {
    "calico": ["core_plugin calico"],
    "ml2": ["core_plugin calico", "core_plugin ml2"],
}


@dataclasses.dataclass
class Cloud:
    host: Host
    api: Api
    etcd: Etcd
    felix: Felix
    nova: Nova


@pytest.fixture(scope="session")
def folder():
    with temporary_folder() as path:
        yield path


@pytest.fixture(scope="session")
def nova():
    with Nova() as server:
        yield server


@pytest.fixture(scope="session")
def etcd(folder):
    with Etcd(folder / "etcd") as server:
        yield server


@pytest.fixture(scope="session")
def host(folder, nova):
    """With Neutron set up as the page expects, and the packages installed as it says."""
    debian = Host(Path(os.environ["DEBIAN_FOLDER"]), folder)
    with MariaDB(folder / "mariadb") as mariadb, Keystone() as keystone:
        keystone.projects[PROJECT_ID] = {"name": "Web Shop", "parent_id": "default"}
        sections = {
            "DEFAULT": {
                "auth_strategy": "noauth",
                "transport_url": "fake:/",
                "rpc_workers": 1,
                # Felix's stand-in sends one heartbeat, not one every 30 s.
                "agent_down_time": 7200,
            },
            "database": {"connection": MariaDBDatabases(mariadb).scratch().url},
            "keystone_authtoken": {**keystone.options, "region_name": "RegionOne"},
            "nova": nova.options,
        }
        write_conf(debian.path("/tmp/site.conf"), sections)
        debian.shell(
            "apt-get install crudini\n"
            "crudini --merge /etc/neutron/neutron.conf </tmp/site.conf\n"
            "sed -i 's/^processes = .*/processes = 1/' /etc/neutron/neutron-api-uwsgi.ini\n"
            "runuser -u neutron neutron-db-manage upgrade heads"
        )
        shutil.copytree(os.environ["DEBS"], debian.path("/dist"))
        debian.shell(page.block_with("./dist/*.deb"))
        debian.shell("cp -a /etc/neutron /etc/neutron.before")
        yield debian


@pytest.fixture(scope="session", params=RECIPES)
def cloud(request, host, etcd, nova):
    host.shell("rm -rf /etc/neutron /var/log/neutron/*; cp -a /etc/neutron.before /etc/neutron")
    for words in RECIPES[request.param]:
        host.shell(page.block_with(words))
    # Whoever overlooks this folder asks port 2379, where nothing listens.
    drop_in = host.path("/etc/neutron/server.conf.d/etcd.conf")
    write_conf(drop_in, {"calico": {"etcd_port": etcd.port}}).chmod(0o644)

    api, felix = Api(f"http://{HOST}:9696"), Felix(etcd, f"compute-{request.param}")
    try:
        for service in page.services_to_restart():
            host.start(service)
        felix.heartbeat(first=True)
        eventually(lambda: _lists_agent(api, felix.host), 2 * START_TIMEOUT)
        yield Cloud(host, api, etcd, felix, nova)
    finally:
        # pytest shows this after a failure. The files go with the overlay.
        for name, log in host.logs().items():
            print(f"The end of {name}:", *log.splitlines()[-LOG_TAIL_LINES:], sep="\n")
        host.stop_services()


def _lists_agent(api, host):
    try:
        return api.list("agent", host=host)
    except (requests.ConnectionError, requests.Timeout):
        return False
