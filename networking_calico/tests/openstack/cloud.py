"""The control plane with a shared network, as an administrator and a compute node see it."""

import time
import uuid

from networking_calico.tests.rig.command import calico_resync
from networking_calico.tests.rig.waiting import eventually


def patiently(check):
    """Like `eventually`, for a check that costs the servers the CPU that they need to pass it."""

    def after_a_pause():
        time.sleep(0.25)
        return check()

    return eventually(after_a_pause, 90)


class Cloud:
    def __init__(self, control_plane):
        self.servers = control_plane
        self.admin = control_plane.admin
        self.etcd = control_plane.etcd
        provider = {"provider:network_type": "flat", "provider:physical_network": "calico"}
        network = {"name": "shared", "shared": True, **provider}
        self.network_id = self.admin.network.post("networks", network=network)["network"]["id"]
        subnet = {"network_id": self.network_id, "ip_version": 4, "cidr": "10.65.0.0/24"}
        self.admin.network.post("subnets", subnet=subnet)

    def vm_port(self, project_id, host):
        """A port like a VM's, made without Nova."""
        port = {
            "network_id": self.network_id,
            "project_id": project_id,
            "device_owner": "compute:nova",
            "device_id": str(uuid.uuid4()),
            "security_groups": [],
        }
        binder = self.servers.as_nova.network
        return binder.post("ports", port={**port, "binding:host_id": host})["port"]

    def port(self, port_id):
        return self.admin.network.get(f"ports/{port_id}")["port"]

    def endpoints(self, port_id):
        return self.etcd.endpoints_of(port_id)

    def await_port(self, port_id, status, host, endpoint_hosts):
        wanted = (status, host, set(endpoint_hosts))

        def is_so():
            port = self.port(port_id)
            found = (port["status"], port["binding:host_id"], set(self.endpoints(port_id)))
            assert found == wanted, f"status, host and endpoints are {found}, not {wanted}"
            return True

        patiently(is_so)

    def resync(self, *args):
        return calico_resync("--config-file", self.servers.neutron.conf_path, *args)

    def assert_in_sync(self):
        outcome = self.resync("--check")
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        assert "met a bug" not in self.servers.neutron.log()
