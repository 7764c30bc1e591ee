"""A running Neutron with the driver, seen as a user and as a compute node see it."""

import itertools
import uuid

from networking_calico.tests.rig.command import calico_neutron, calico_resync
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import ENDPOINTS, MIGRATIONS, POLICIES, endpoint_name
from networking_calico.tests.rig.waiting import eventually

HOSTS = ("host-a", "host-b", "host-c")
# Felix's stand-in sends one heartbeat, not one every 30 s.
LONG_LIVED_AGENTS = {"DEFAULT": {"agent_down_time": 7200}}


class Cloud:
    def __init__(self, neutron, etcd, database):
        self.neutron = neutron
        self.api = neutron.api
        self.etcd = etcd
        self.database = database
        self.felix = {host: Felix(etcd, host) for host in HOSTS}
        self._numbers = itertools.count(1)

    def bring_up_hosts(self):
        for felix in self.felix.values():
            felix.heartbeat(first=True)
        eventually(lambda: {agent["host"] for agent in self.api.list("agent")} >= {*HOSTS}, 60)

    def network(self, **fields):
        """A network with one subnet, which is under "subnet"."""
        network = self.api.create("network", **fields)
        cidr = f"10.{next(self._numbers)}.0.0/16"
        subnet = self.api.create(
            "subnet",
            network_id=network["id"],
            project_id=network["project_id"],
            ip_version=4,
            cidr=cidr,
        )
        return {**network, "subnet": subnet}

    def vm_port(self, network, host="host-a", **fields):
        return self.api.create("port", **vm_port_fields(network, host), **fields)

    def router(self, inside, outside, **fields):
        """One that lets the ports of `inside` have floating IPs from `outside`."""
        gateway = {"network_id": outside["id"]}
        router = self.api.create("router", external_gateway_info=gateway, **fields)
        interface = {"subnet_id": inside["subnet"]["id"]}
        self.api.request("PUT", f"routers/{router['id']}/add_router_interface", interface)
        return router

    def ask(self, *words):
        """The JSON of calico-neutron."""
        flags = ("--format", "json", "--config-file", self.neutron.conf_path)
        return calico_neutron(*words, *flags).result

    def update_port(self, port, **fields):
        return self.api.update("port", port["id"], **fields)

    def status(self, port):
        return self.api.show("port", port["id"])["status"]

    def await_status(self, port, status, timeout=30):
        def has_it():
            assert self.status(port) == status
            return True

        return eventually(has_it, timeout)

    def come_up(self, port, host="host-a"):
        """As the real Felix does, report only on an endpoint that exists."""
        eventually(lambda: host in self.endpoints(port))
        self.felix[host].report(port, "up")

    def endpoint_key(self, port, host):
        return ENDPOINTS + endpoint_name(host, port["device_id"], port["id"])

    def endpoints(self, port):
        return self.etcd.endpoints_of(port["id"])

    def endpoint(self, port):
        [only] = self.endpoints(port).values()
        return only

    def migrations(self, port):
        """As (source, target) hosts."""
        found = []
        for migration in self.etcd.dump(MIGRATIONS).values():
            ends = [migration["spec"][end]["workloadEndpoint"] for end in ("source", "target")]
            if ends[0]["endpointID"] == port["id"]:
                found.append(tuple(end["hostname"] for end in ends))
        return found

    def policy(self, group):
        return self.etcd.get(POLICIES + group["id"])

    def resync(self, *args):
        return calico_resync("--config-file", self.neutron.conf_path, *args)

    def pending(self):
        return self.database.execute("SELECT * FROM calico_pending")

    def await_no_pending_work(self, timeout=30):
        def is_empty():
            assert self.pending() == []
            return True

        eventually(is_empty, timeout)

    def backup(self):
        """Waits for work in hand first: a restore would keep its rows until the next resync."""
        self.await_no_pending_work()
        return self.database.rows()

    def assert_in_sync(self):
        outcome = self.resync()
        phases = outcome.result["phases"].values()
        writes = sum(phase[each] for phase in phases for each in ("created", "updated", "deleted"))
        assert (outcome.returncode, writes) == (0, 0), outcome.stderr
        assert "met a bug" not in self.neutron.log()


def vm_port_fields(network, host="host-a"):
    return {
        "network_id": network["id"],
        "device_id": str(uuid.uuid4()),
        "device_owner": "compute:nova",
        "binding__host_id": host,
    }
