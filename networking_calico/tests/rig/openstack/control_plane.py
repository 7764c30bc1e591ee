"""Starts all the services, and introduces them to each other."""

import concurrent.futures
import contextlib

from networking_calico.tests.rig.database import MariaDBDatabases
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.mariadb import MariaDB
from networking_calico.tests.rig.openstack.client import Client
from networking_calico.tests.rig.openstack.felix import RunningFelix
from networking_calico.tests.rig.openstack.keystone import Keystone
from networking_calico.tests.rig.openstack.neutron import Neutron
from networking_calico.tests.rig.openstack.nova import HOSTS, Nova
from networking_calico.tests.rig.openstack.nova_needs import Glance, Placement
from networking_calico.tests.rig.openstack.rabbitmq import RabbitMQ
from networking_calico.tests.rig.server import Server
from networking_calico.tests.rig.waiting import eventually


class ControlPlane(Server):
    """`start` brings up what Neutron needs, and `start_nova` the rest.

    Nova has a RabbitMQ of its own, so that an outage of Neutron's leaves other tests alone.
    A subclass with other compute hosts overrides `make_nova` and `make_felix`.
    """

    def __init__(self, folder):
        self._folder = folder
        self._servers = contextlib.ExitStack()

    def start(self):
        folder, own = self._folder, self._own
        mariadb = own(MariaDB(folder / "mariadb"))
        self.etcd = own(Etcd(folder / "etcd"))
        self.rabbitmq = own(RabbitMQ(folder / "rabbitmq"))
        _at_once(mariadb.start, self.etcd.start)
        self._databases = MariaDBDatabases(mariadb)
        self.keystone = own(Keystone(folder / "keystone", self._databases.scratch()))
        self.admin = self.keystone.admin
        self.as_nova = Client(self.keystone.login("nova", "service"))
        self.database, *_ = _at_once(
            self._databases.create, self._start_keystone, self.rabbitmq.start
        )
        self.neutron = own(
            Neutron(folder / "neutron", self.database, self.etcd, self.keystone, self.rabbitmq)
        )
        self.keystone.add_service("network", self.neutron.url)

        rabbitmq = self.novas_rabbitmq = own(RabbitMQ(folder / "novas-rabbitmq"))
        self.glance = own(Glance(folder / "glance", self._databases.scratch(), self.keystone))
        self.placement = own(
            Placement(folder / "placement", self._databases.scratch(), self.keystone)
        )
        self.nova = own(self.make_nova(folder / "nova", self._databases, self.keystone, rabbitmq))
        self.keystone.add_service("image", self.glance.url)
        self.keystone.add_service("placement", self.placement.url)
        self.keystone.add_service("compute", self.nova.url)
        # The administrator's token holds the catalog as it was.
        self.admin.session.invalidate()

        self.neutron.start()
        self.felix = {host: own(self.make_felix(host)) for host in HOSTS}
        for felix in self.felix.values():
            felix.start()
        eventually(lambda: len(self.admin.network.get("agents")["agents"]) == len(HOSTS), 120)

    def start_nova(self):
        _at_once(
            self.nova.install,
            self.novas_rabbitmq.start,
            lambda: _install_and_start(self.placement),
            lambda: _install_and_start(self.glance),
        )
        self.nova.start()
        api = self.admin.compute
        eventually(lambda: len(api.get("os-hypervisors")["hypervisors"]) == len(HOSTS), 120)

    def close(self):
        self._servers.close()

    def make_nova(self, folder, databases, keystone, rabbitmq):
        return Nova(folder, databases, keystone, rabbitmq)

    def make_felix(self, host):
        return RunningFelix(self.etcd, host, self.nova.taps[host])

    def _own(self, server):
        self._servers.callback(server.close)
        return server

    def _start_keystone(self):
        _install_and_start(self.keystone)
        project = self.keystone.add_project("service")
        for user in ("neutron", "nova", "placement", "glance"):
            self.keystone.add_user(user, f"projects/{project}", "admin", "service")


def _install_and_start(service):
    service.install()
    service.start()


def _at_once(*calls):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return [each.result() for each in [pool.submit(call) for call in calls]]
