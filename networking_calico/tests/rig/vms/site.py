"""The control plane, with real compute hosts and a router around it."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from networking_calico.tests.rig.openstack.control_plane import ControlPlane
from networking_calico.tests.rig.openstack.nova import HOSTS
from networking_calico.tests.rig.vms.dhcp import DhcpAgent
from networking_calico.tests.rig.vms.felix import HostsFelix
from networking_calico.tests.rig.vms.host import Host, ip
from networking_calico.tests.rig.vms.libvirt import LibvirtNova, start_libvirtd
from networking_calico.tests.rig.vms.router import Router


class Site(ControlPlane):
    """`hosts` are by name. `felix_program` is None for the stand-in. `start` starts Nova too."""

    def __init__(self, folder, felix_program):
        super().__init__(folder)
        self.folder = folder
        self._felix_program = felix_program
        self.hosts = {
            name: Host(folder / name, name, number) for number, name in enumerate(HOSTS, start=1)
        }

    def start(self):
        _refuse_the_machines_network()
        ip("link set lo up")
        hosts = list(self.hosts.values())
        for host in hosts:
            self._own(host).start()
            start_libvirtd(host, hosts)
        self._own(Router(hosts)).start()
        super().start()
        needed = (self.keystone, self.neutron, self.glance, self.placement, self.novas_rabbitmq)
        for host in hosts:
            self._own(DhcpAgent(host, self.etcd)).start()
            for service in needed:
                host.forward(urlsplit(service.url).port)
        self.start_nova()

    def make_nova(self, folder, databases, keystone, rabbitmq):
        return LibvirtNova(self.hosts, folder, databases, keystone, rabbitmq)

    def make_felix(self, host):
        self.hosts[host].forward(self.etcd.port)
        return HostsFelix(self.hosts[host], self.etcd, self._felix_program)


def _refuse_the_machines_network():
    """The router adds links and routes where it runs, and only its namespace's end removes them."""
    ours = os.fspath(Path("/proc/self/ns/net").readlink())
    if os.environ.get("RIG_MACHINES_NETWORK", ours) == ours:
        raise RuntimeError("These tests need namespaces of their own. Run them with tools/test-vms")
