"""A VM, driven through Nova's API by its owner, and moved by an administrator."""

from networking_calico.tests.openstack.cloud import patiently
from networking_calico.tests.rig.keys import MIGRATIONS
from networking_calico.tests.rig.openstack.nova import HOSTS


class Vm:
    def __init__(self, cloud, owner, **fields):
        self._cloud = cloud
        self.owner = owner
        server = {"name": "vm", "networks": [{"uuid": cloud.network_id}], **fields}
        self.id = owner.compute.post("servers", server=server)["server"]["id"]
        self.path = f"servers/{self.id}"
        self.await_status("ACTIVE")
        [port] = owner.network.get("ports", device_id=self.id)["ports"]
        self.port_id = port["id"]

    @property
    def host(self):
        return self._show()["OS-EXT-SRV-ATTR:host"]

    @property
    def other_host(self):
        [other] = set(HOSTS) - {self.host}
        return other

    def act(self, action, **arguments):
        self.owner.compute.post(f"{self.path}/action", **{action: arguments or None})

    def act_as_admin(self, action, **arguments):
        self._cloud.admin.compute.post(f"{self.path}/action", **{action: arguments or None})

    def delete(self):
        self.owner.compute.delete(self.path)
        api = self.owner.compute
        patiently(lambda: self.id not in [each["id"] for each in api.get("servers")["servers"]])

    def live_migrate(self):
        """Returns the status in which the migration ends."""
        known = self._migrations()
        self.act_as_admin("os-migrateLive", host=self.other_host, block_migration="auto")

        def outcome():
            new = (status for key, status in self._migrations().items() if key not in known)
            return next((each for each in new if each in ("completed", "failed", "error")), None)

        return patiently(outcome)

    def await_status(self, status):
        def has_it():
            server = self._show()
            if server["status"] == "ERROR":
                raise RuntimeError(f"The VM is in ERROR: {server.get('fault')}")
            found = (server["status"], server["OS-EXT-STS:task_state"])
            assert found == (status, None), f"the VM's status and task are {found}"
            return True

        patiently(has_it)

    def assert_runs_on(self, host, status="ACTIVE"):
        self.await_status(status)
        assert self.host == host, f"the VM is on {self.host}"
        self._cloud.await_port(self.port_id, "ACTIVE", host, [host])
        patiently(lambda: self._cloud.etcd.count(MIGRATIONS) == 0)
        self._cloud.assert_in_sync()

    def _show(self):
        return self._cloud.admin.compute.get(self.path)["server"]

    def _migrations(self):
        found = self._cloud.admin.compute.get("os-migrations", instance_uuid=self.id)
        return {each["uuid"]: each["status"] for each in found["migrations"]}
