"""The control plane, with real compute hosts and a router around it."""

from urllib.parse import urlsplit

from networking_calico.tests.rig.dhcp_agent import Agent
from networking_calico.tests.rig.namespaces import refuse_the_machines_network
from networking_calico.tests.rig.openstack.control_plane import ControlPlane
from networking_calico.tests.rig.openstack.nova import HOSTS
from networking_calico.tests.rig.vms.felix import HostsFelix
from networking_calico.tests.rig.vms.host import Host
from networking_calico.tests.rig.vms.libvirt import LibvirtNova, start_libvirtd
from networking_calico.tests.rig.vms.router import Router


class Site(ControlPlane):
    """`hosts` are by name. `felix_program` is None for the stand-in. `start` starts Nova too."""

    def __init__(self, folder, felix_program):
        super().__init__(folder)
        self.folder = folder
        self._felix_program = felix_program
        self.dhcp = {}
        self.hosts = {
            name: Host(folder / name, name, number) for number, name in enumerate(HOSTS, start=1)
        }

    def start(self):
        refuse_the_machines_network("tools/test-vms")
        hosts = list(self.hosts.values())
        for host in hosts:
            self._own(host).start()
            start_libvirtd(host, hosts)
        self._own(Router(hosts)).start()
        super().start()
        needed = (self.keystone, self.neutron, self.glance, self.placement, self.novas_rabbitmq)
        for host in hosts:
            for service in needed:
                host.forward(urlsplit(service.url).port)
            self.dhcp[host.name] = self._own(
                Agent(host.folder, host.name, self.etcd, host.command())
            )
            self.dhcp[host.name].start()
        self.start_nova()

    def make_nova(self, folder, databases, keystone, rabbitmq):
        return LibvirtNova(self.hosts, folder, databases, keystone, rabbitmq)

    def make_felix(self, host):
        self.hosts[host].forward(self.etcd.port)
        return HostsFelix(self.hosts[host], self.etcd, self._felix_program)
