"""A VM with a real guest in it, which the tests can reach."""

import contextlib

from networking_calico.tests.openstack.cloud import patiently
from networking_calico.tests.openstack.vm import Vm
from networking_calico.tests.rig.command import calico_neutron
from networking_calico.tests.rig.vms.libvirt import domains
from networking_calico.tests.rig.vms.traffic import Connection, Pings, await_ping


class Guest(Vm):
    def __init__(self, cloud, owner, **fields):
        super().__init__(cloud, owner, **fields)
        self._site = cloud.servers
        self.port = cloud.port(self.port_id)  # as it was when Nova said ACTIVE

    def ports(self):
        return self.owner.network.get("ports", device_id=self.id)["ports"]

    def connect(self):
        return contextlib.closing(Connection(_address(self.port)))

    def boot_id(self):
        with self.connect() as connection:
            return connection.boot_id

    @contextlib.contextmanager
    def pinged(self):
        """Print how many pings are lost meanwhile."""
        with Pings(_address(self.port), self._site.folder / "pings.log") as pings:
            yield
            print(pings.summary())

    @contextlib.contextmanager
    def second_port(self):
        fields = {"network_id": self._cloud.network_id}
        port = self.owner.network.post("ports", port=fields)["port"]
        interfaces = f"{self.path}/os-interface"
        self.owner.compute.post(interfaces, interfaceAttachment={"port_id": port["id"]})
        try:
            yield port
        finally:
            self.owner.compute.delete(f"{interfaces}/{port['id']}")
            self._cloud.await_port(port["id"], "DOWN", "", [])

    @contextlib.contextmanager
    def stalled_migration(self):
        """Start one that can't end yet: QEMU runs on the target, but the memory trickles in."""
        target = self.other_host
        with self._site.hosts[target].slow_link():
            self.act_as_admin("os-migrateLive", host=target, block_migration="auto")
            patiently(lambda: self._site.felix[target].report_on(self.port) == "up")
            yield

    def abort_migration(self):
        """Return once the running migration is rolled back, and the VM is ACTIVE."""
        api = self._cloud.admin.compute
        [migration] = api.get(f"{self.path}/migrations")["migrations"]
        api.delete(f"{self.path}/migrations/{migration['id']}")
        # Nova 34.0.0 rolls back in full, but then takes libvirt's word of the abort for a fault,
        # and sets the running VM to ERROR. With a Nova that doesn't, wait for ACTIVE here.
        patiently(lambda: self._show()["status"] == "ERROR")
        self.act_as_admin("os-resetState", state="active")

    def explain(self):
        return calico_neutron("explain", self.id, "--config-file", self._site.neutron.conf_path)

    def hosts_with_its_domain(self):
        return [name for name, host in self._site.hosts.items() if self.id in domains(host)]

    def hosts_with_a_tap(self, port):
        return [name for name, host in self._site.hosts.items() if _tap_name(port) in host.taps()]

    def assert_works_on(self, host):
        """Nova, Neutron, etcd and libvirt have it there and nowhere else, and each port answers."""
        self.assert_runs_on(host)
        patiently(lambda: self.hosts_with_its_domain() == [host])
        for port in self.ports():
            self._assert_port_works_on(host, port)
        explained = self.explain()
        assert explained.returncode == 0, explained.stdout + explained.stderr

    def _assert_port_works_on(self, host, port):
        self._cloud.await_port(port["id"], "ACTIVE", host, [host])
        patiently(lambda: self.hosts_with_a_tap(port) == [host])
        # The guest knows its gateway by the tap's MAC, which must be the same on every host.
        assert self._site.hosts[host].taps()[_tap_name(port)].mac == "fe" + port["mac_address"][2:]
        await_ping(_address(port))


def _address(port):
    return port["fixed_ips"][0]["ip_address"]


def _tap_name(port):
    return f"tap{port['id'][:11]}"
